import numpy as np
import pytest
import torch

from detector.inference import nms
from detector.models.detector import Postprocessing
from detector.preprocessing import Preprocessing
from tests.helpers import plain_iou, random_images


def slow_nms(boxes, scores, settings):
    kept = []
    for label in range(len(scores[0])):
        passing = [
            (row[label], label, box)
            for box, row in zip(boxes, scores, strict=True)
            if row[label] > settings.score_threshold
        ]
        own = []
        for entry in sorted(passing, reverse=True)[: settings.max_per_class]:
            if all(plain_iou(entry[2], better[2]) <= settings.nms_threshold for better in own):
                own.append(entry)
        kept += own
    return sorted(kept, reverse=True)[: settings.max_per_image]


@pytest.mark.parametrize("boxes_per_call", [7, 16_384])
@pytest.mark.parametrize(
    "settings",
    [
        Postprocessing(0.01, 0.45, 200, 400),
        Postprocessing(0.01, 0.45, 10, 4),
        Postprocessing(0.3, 0.1, 25),
        Postprocessing(1, 0.45, 5),
    ],
)
def test_batched_nms_equals_a_slow_loop(settings, boxes_per_call, monkeypatch):
    monkeypatch.setitem(nms.BOXES_PER_CALL, "cpu", boxes_per_call)
    rng = np.random.default_rng(0)
    boxes = torch.tensor([image["boxes"] for image in random_images(rng, [300] * 4)]) * 3 - 1
    boxes[1, 20:] = boxes[1, 20] + 0.001 * torch.from_numpy(rng.random((280, 4))).float()  # One heap: few survive.
    scores = torch.from_numpy(rng.random((4, 300, 3)) ** np.array([1, 1, 40, 1])[:, None, None]).float()
    scores[3] = 0
    found = nms.select_detections(boxes, scores, settings)
    for image in range(4):
        own = found.select(found.images == image)
        rows = list(zip(own.scores.tolist(), own.labels.tolist(), own.boxes.tolist(), strict=True))
        assert rows == slow_nms(boxes[image].tolist(), scores[image].tolist(), settings)


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("size", [(300, 100), (90, 200)])
def test_a_box_in_the_input_maps_back_to_its_pixels(resize, size):
    picture = np.zeros((size[1], size[0], 3), np.uint8)
    picture[20:70, 30:80] = 255
    preprocessing = Preprocessing(256, resize, (0, 0, 0), (1, 1, 1))
    prepared = preprocessing.prepare(picture)
    ys, xs = np.nonzero(prepared[..., 0] > 128)
    boxes = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], [-9, -9, 300, 300]]) / 256
    np.testing.assert_allclose(
        preprocessing.to_pixels(boxes, np.array([size] * 2)), [[30, 20, 80, 70], [0, 0, *size]], atol=1
    )
    assert prepared[0, 0, 0] == (128 if resize == "letterbox" else 0)
