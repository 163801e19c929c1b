"""Each picture's boxes frame the objects that it shows."""

import numpy as np
import pytest
import torch
from PIL import Image

from detector.datasets.indexing import build_index
from detector.datasets.labels import LabelledImage, Split
from detector.drawing import class_color
from detector.inference.prediction import Prediction
from detector.reports.pictures import draw_close_up, draw_detections, draw_truth, prediction_sheet
from detector.structures import Batch, Targets
from detector.training.logs import sample_sheet
from tests.helpers import detections_of

SHADE = 77  # Of the object, on black.


def bounds_of(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("size", [(900, 300), (300, 900)])
@pytest.mark.parametrize("picture", ["samples", "truth", "detections", "prediction", "close-up", "its detection"])
def test_the_box_frames_its_object(picture, size, tmp_path):
    fractions = np.array([0.55, 0.4, 0.9, 0.7])
    left, top, right, bottom = box = (fractions * (size * 2)).round().astype(int)
    image = np.zeros((*size[::-1], 3), np.uint8)
    image[top:bottom, left:right] = SHADE
    Image.fromarray(image).save(path := tmp_path / "a.png")
    entry = LabelledImage("a", str(path), "", objects=[("x", tuple(box), False, False, np.nan)])
    index, found = build_index(Split("test", [entry]), ["x"], []), detections_of([(0, 0, 0.9, box)])
    drawn = {
        "samples": lambda: sample_sheet(
            Batch(torch.tensor(image)[None], Targets.from_lists([[fractions.tolist()]], [[0]])), ["x"]
        ),
        "truth": lambda: draw_truth(index, 0),
        "detections": lambda: draw_detections(index, 0, found, 0.5),
        "prediction": lambda: Prediction(found.boxes, found.scores, found.labels, ["x"]).draw(path),
        "close-up": lambda: draw_close_up(index, found)[0],
        "its detection": lambda: draw_close_up(index, found)[1],
    }[picture]()
    outline = bounds_of((drawn == class_color(0)).all(axis=2))
    shaded = (drawn == SHADE).all(axis=2)
    solid = shaded & np.roll(shaded, 2, axis=0) & np.roll(shaded, 2, axis=1)  # No stray pixel of a caption.
    # The caption stands above the box, and may reach past its right side.
    assert abs(outline - bounds_of(solid))[[0, 3]].max() <= 7
    assert abs(np.flatnonzero((drawn[outline[3] - 1] == class_color(0)).all(axis=1))[-1] - bounds_of(solid)[2]) <= 7


def index_with(pixels, box, folder):
    Image.fromarray(pixels).save(path := folder / "a.png")
    entry = LabelledImage("a", str(path), "", objects=[("x", box, False, False, np.nan)])
    return build_index(Split("test", [entry]), ["x"], [])


@pytest.mark.parametrize("box", [(0, 0, 60, 60), (400, 200, 460, 260)])
def test_a_close_up_is_filled_by_its_object(box, tmp_path):
    image = np.zeros((400, 600, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = SHADE
    drawn = draw_close_up(index_with(image, box, tmp_path), detections_of([(0, 0, 0.9, box)]))[0]
    assert 0.35 < (drawn == SHADE).all(axis=2).mean() < 0.5


def test_a_deep_image_is_drawn_as_the_model_sees_it(tmp_path):
    index = index_with(np.full((300, 300), 1000 + 4 * SHADE, np.uint16), (0, 0, 9, 9), tmp_path)
    sheet = prediction_sheet(index, detections_of([]), pixel_range=(1000, 1000 + 4 * 255))
    assert (sheet == SHADE).all(axis=2).mean() > 0.3
