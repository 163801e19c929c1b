from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detector
from detector.inference import predictor as predictor_module
from tests.helpers import REPOSITORY, write, write_picture
from tests.inference.clips import quarters, write_clip

BOXES = np.arange(12.0).reshape(3, 4)
FOUND = detector.Prediction(BOXES, np.array([0.9, 0.5, 0.3]), np.array([1, 0, 1]), ["dog", "cat", "dog"])


@pytest.fixture(scope="module")
def predictor():
    return detector.load(REPOSITORY / "tests/golden/runs-0.3.0/fitted-ssd.pt", threshold=0.001)


def test_a_prediction_counts_and_yields_its_objects():
    assert len(FOUND) == 3
    assert [(box.tolist(), *rest) for box, *rest in FOUND][1] == ([4, 5, 6, 7], 0.5, 0, "cat")
    last = FOUND[np.int64(-1)]
    assert (last.box.tolist(), last.score, last.label, last.name) == ([8, 9, 10, 11], 0.3, 1, "dog")
    with pytest.raises(IndexError):
        FOUND[3]


@pytest.mark.parametrize(
    ("index", "rows"),
    [(slice(1, None), [1, 2]), (FOUND.labels == 1, [0, 2]), ([False, True, False], [1]), ([2, 0], [2, 0]), ([], [])],
)
def test_a_slice_a_mask_or_positions_give_a_prediction(index, rows):
    part = FOUND[index]
    assert part.boxes.shape == (len(rows), 4)
    assert part.boxes[:, 0].tolist() == [4 * row for row in rows]
    assert (part.scores.tolist(), part.names) == ([FOUND.scores[r] for r in rows], [FOUND.names[r] for r in rows])
    assert bool(part) == bool(rows)
    assert part.draw(quarters((320, 240))).shape == (240, 320, 3)


def test_a_video_streams_as_its_frames(predictor):
    write_clip(Path("clip.mkv"), codec="ffv1")
    found = list(predictor.stream("clip.mkv"))
    assert [(each.file, each.frame) for each in found] == [(Path("clip.mkv"), number) for number in range(6)]
    assert found[5].scores[0] == pytest.approx(predictor(quarters((64, 48))).scores[0], rel=0.05)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("in/a.jpg", ["a.jpg"]),
        (Path("in"), ["a.jpg", "b.png", "c.ts"]),
        ("in/*.*g", ["a.jpg", "b.png"]),
        (["in/c.ts", Path("in/a.jpg")], ["c.ts", "a.jpg"]),
    ],
)
def test_paths_folders_and_globs_stream(source, expected, predictor):
    write_picture(Path("in/a.jpg")), write_picture(Path("in/b.png")), write_clip(Path("in/c.ts"))
    write(Path("in/app.ts"), "export const a = 1;"), write(Path("in/bad.jpg"), "no"), write(Path("in/bad.mp4"), "no")
    assert [found.file.name for found in predictor.stream(source) if not found.frame] == expected


@pytest.mark.parametrize("source", ["bad.jpg", "bad.mp4", ["bad.jpg"], "missing.mp4"])
def test_a_bad_file_that_is_named_is_an_error(source, predictor):
    write(Path("bad.jpg"), "no"), write(Path("bad.mp4"), "no")
    with pytest.raises(detector.DetectorError, match=r"bad\.|missing\.mp4"):
        list(predictor.stream(source))


@pytest.mark.parametrize("source", ["clip.mp4", ["clip.mp4"], ".", "*.jpg"])
def test_calling_on_more_than_one_image_points_to_stream(source, predictor):
    with pytest.raises(detector.DetectorError, match=r"predictor\.stream\('"):
        predictor(source)


@pytest.mark.parametrize("image", [b"encoded", bytearray(b"encoded"), Image.new("RGB", (9, 9)), quarters((9, 9))])
def test_one_image_in_memory_is_not_taken_apart(image, predictor, monkeypatch):
    given = []
    monkeypatch.setattr(predictor_module, "as_image", lambda source, _: given.append(source) or quarters((9, 9)))
    predictor(image), list(predictor.stream(image)), list(predictor.stream([image]))
    assert [source is image for source in given] == [True] * 3


def test_a_stack_of_images_streams_one_by_one(predictor):
    assert len(list(predictor.stream(np.zeros((2, 9, 9, 3), np.uint8)))) == 2
