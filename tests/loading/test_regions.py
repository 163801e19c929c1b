import numpy as np
import pytest
from PIL import Image

from detector.loading.augment.augmentation import Augmentation
from detector.loading.batches import TrainingBatches
from detector.loading.sampler import MultiScale
from detector.preprocessing import Preprocessing
from tests.datasets.exports import custom
from tests.helpers import write


@pytest.mark.parametrize(
    ("whole", "multi_scale", "side"),
    [(128, None, 16), (128, MultiScale(1, [(0, 256, 256)]), 32), (256, None, 32)],
    ids=["whole", "whole at twice the size", "a window"],
)
def test_samples_show_objects_at_about_their_letterboxed_scale(whole, multi_scale, side, tmp_path):
    picture = np.zeros((200, 400, 3), np.uint8)
    picture[75:125, 175:225] = 255
    Image.fromarray(picture).save(write(tmp_path / "set/images/a.png", b""))
    write(tmp_path / "set/labels/a.txt", "0 0.5 0.5 0.125 0.25")
    (index,) = custom(tmp_path / "set", train="all", eval="all", classes=["a"]).load("train")
    augmentation, windows_of = Augmentation(None, (0, 0, 0), 0.5, [], []), Preprocessing(whole, "letterbox")
    batches = TrainingBatches(index, augmentation, 128, 40, 1, multi_scale=multi_scale, windows_of=windows_of)
    ((images, targets, _),) = batches[0]

    shown = targets.mask[:, 0].numpy()
    boxes = targets.boxes[:, 0].numpy()[shown] * images.shape[1]
    for image, box in zip(images.numpy()[shown], boxes, strict=True):
        ys, xs = np.nonzero(image[..., 0] > 127)
        np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)
    zooms = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / side
    assert 0.6 < np.quantile(zooms, 0.1) < 0.85 < np.median(zooms) < 1.2 < zooms.max() < 1.7
    assert np.ptp(boxes[:, :2] + boxes[:, 2:], axis=0).min() / 2 > side  # The centres move along both axes.
