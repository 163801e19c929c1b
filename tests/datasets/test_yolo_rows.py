"""Long YOLO rows are polygons, or boxes followed by keypoints."""

import numpy as np
import pytest

from detector.datasets.formats.interface import Legend
from detector.datasets.formats.yolo_text import YoloText
from detector.datasets.labels import LabelledImage
from tests.datasets.folders import DOG, YAML, YOLO
from tests.helpers import write

SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
# The least and the greatest side of an object, and how much of the room around the image's middle it uses.
PLACES = {"anywhere": (0.05, 0.4, 1), "small and central": (0.05, 0.15, 0.2), "large": (0.45, 0.7, 1)}


def boxes_at(place, rng, count=40):
    least, greatest, room = PLACES[place]
    sides = rng.uniform(least, greatest, (count, 2))
    return zip(0.5 + rng.uniform(-0.5, 0.5, (count, 2)) * (1 - sides) * room, sides, strict=True)


def read(rows, tmp_path):
    file = write(tmp_path / "a.txt", "".join(f"0 {' '.join(f'{value:.6g}' for value in row)}\n" for row in rows))
    (image,) = YoloText().read([LabelledImage("a", "a.jpg", str(file))], Legend(), [])
    return np.array([box for _, box, *_ in image.objects]), image.faults


def scattered(count, third=None, missing=None):
    def points(centre, sides, rng):
        found = centre + rng.uniform(-0.5, 0.5, (count, 2)) * sides
        found = np.c_[found, rng.choice(third, count)] if third else found
        return found if missing is None else np.where(rng.random((count, 1)) < 0.3, missing, found)

    return points


KEYPOINTS = {f"{count} points": scattered(count) for count in (2, 3, 5, 17, 68)} | {
    "visibility": scattered(17, third=[1, 2], missing=0),
    "visibility, even": scattered(4, third=[2]),
    "scores": scattered(4, third=[0.3, 0.7, 0.95]),
    "zeros": scattered(6, missing=0),
    "minus ones": scattered(6, missing=-1),
    "nan": scattered(6, missing=np.nan),
    "corners": lambda centre, sides, rng: centre + SQUARE * sides,
    "head and tail": lambda centre, sides, rng: centre + SQUARE[::2] * sides * 0.9,
    "eyes": lambda centre, sides, rng: centre + SQUARE[:2] * sides * 0.4,
    "two skeletons": lambda centre, sides, rng: scattered(rng.choice([4, 7]))(centre, sides, rng),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", KEYPOINTS)
def test_keypoints_leave_the_box_as_it_is(kind, place, tmp_path):
    rng = np.random.default_rng(0)
    boxes = [*boxes_at(place, rng)]
    found, faults = read([np.r_[*box, KEYPOINTS[kind](*box, rng).ravel()] for box in boxes], tmp_path)
    assert not faults
    np.testing.assert_allclose(
        found, [np.r_[centre - sides / 2, centre + sides / 2] for centre, sides in boxes], 0, 1e-5
    )


def blob(count, rng):
    angles = (np.arange(count) + rng.uniform(0, 0.5, count)) * 2 * np.pi / count + rng.uniform(0, 7)
    return np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.35, 0.5, (count, 1))


def turned(corners, rng):
    cos, sin = np.cos(angle := rng.uniform(0, 7)), np.sin(angle)
    return corners * (0.7, rng.uniform(0.1, 0.7)) @ [(cos, sin), (-sin, cos)]


OUTLINES = {
    "upright boxes": lambda rng: SQUARE,
    "oriented boxes": lambda rng: turned(SQUARE, rng),
    "oriented boxes, row by row": lambda rng: turned(SQUARE[[0, 1, 3, 2]], rng),
    "pages": lambda rng: SQUARE * rng.uniform(0.6, 1, (4, 2)),
    "resampled": lambda rng: blob(32, rng),
    "any number of corners": lambda rng: blob(rng.integers(3, 12), rng),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", OUTLINES)
def test_polygons_give_their_bounds(kind, place, tmp_path):
    rng = np.random.default_rng(0)
    polygons = [centre + OUTLINES[kind](rng) * sides for centre, sides in boxes_at(place, rng)]
    found, faults = read([polygon.ravel() for polygon in polygons], tmp_path)
    assert not faults
    np.testing.assert_allclose(
        found, [np.r_[polygon.min(axis=0), polygon.max(axis=0)] for polygon in polygons], 0, 1e-5
    )


def test_one_keypoint_is_no_triangle(tmp_path):
    boxes = [*boxes_at("anywhere", rng := np.random.default_rng(0))]
    found, _ = read([np.r_[*box, scattered(1)(*box, rng)[0]] for box in boxes], tmp_path)
    np.testing.assert_allclose(found[:, 2:] - found[:, :2], [sides for _, sides in boxes], 0, 1e-5)


@pytest.mark.parametrize(("task", "objects"), [("pose", DOG), ("segment", [("dog", (24, 18, 32, 24))]), ("", None)])
def test_rows_that_fit_both_readings_need_the_task(task, objects, check):
    files = {file: "0 .5 .5 .5 .5 .375 .375" if file.endswith(".txt") else content for file, content in YOLO.items()}
    found = check(files | {"data.yaml": f"{YAML}task: {task}"})
    if objects:
        assert (found.errors, found.objects("images/train/t1.jpg")) == ("", objects)
    else:
        assert "t1.txt: line 1 looks like a box followed by a score, a track id or keypoints, but" in found.errors
