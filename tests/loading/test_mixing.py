import numpy as np
import pytest
import torch
from PIL import Image

from detector.errors import DetectorError
from detector.loading.augment.mixing import Mixing
from detector.training.train import training_batches
from tests.datasets.exports import custom
from tests.helpers import settings_of, write


@pytest.fixture
def index(tmp_path):
    """Three black pictures, each with one box in the colour channel of its class."""
    for channel in range(3):
        picture = np.zeros((100, 100, 3), np.uint8)
        picture[20:60, 10 + 20 * channel : 50 + 20 * channel, channel] = 255
        write(tmp_path / f"set/labels/{channel}.txt", f"{channel} {0.3 + 0.2 * channel} 0.4 0.4 0.4")
        Image.fromarray(picture).save(write(tmp_path / f"set/images/{channel}.png", b""))
    return custom(tmp_path / "set", train="all", eval="all", classes=["a", "b", "c"]).load("train")[0]


def batches_of(index, *overrides, size=64):
    settings = settings_of(
        f"model.size={size}", "augment=crop", "augment.colors=[]", "trainer.batch_size=20", *overrides
    )
    return training_batches(settings, index, steps=10)


@pytest.mark.parametrize("size", [64, 75])
@pytest.mark.parametrize(("kind", "pictures"), [("mosaic", 4), ("mixup", 2)])
def test_boxes_frame_the_objects_of_every_picture(kind, pictures, size, index):
    ((images, targets, _),) = batches_of(index, f"loader.{kind}=0.5", size=size)[0]
    assert set(targets.mask.sum(dim=1).tolist()) == {1, pictures}
    for image, boxes, labels, mask in zip(images, *targets, strict=True):
        inside, near = torch.zeros(2, size, size, 3, dtype=torch.bool)
        for (x1, y1, x2, y2), label in zip((boxes[mask] * size).round().int().tolist(), labels[mask], strict=True):
            inside[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1, label] = True
            near[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1, label] = True
        assert image[inside].min() > 100 > image[~near].max()


def test_mixing_is_a_function_of_the_step_and_ends_before_the_run_does(index):
    mixed, plain = batches_of(index, "loader.mosaic=0.5", "loader.mixup=0.5"), batches_of(index)
    torch.testing.assert_close(mixed[7], mixed[7], atol=0, rtol=0)
    assert mixed[7][0].targets.mask.sum(dim=1).min() > 1
    torch.testing.assert_close(mixed[9], plain[9], atol=0, rtol=0)


@pytest.mark.parametrize("shares", [(-0.1, 0), (0.6, 0.6), (0, 50)], ids=str)
def test_impossible_shares_are_refused(shares):
    with pytest.raises(DetectorError, match="from 0 to 1"):
        Mixing(*shares)
