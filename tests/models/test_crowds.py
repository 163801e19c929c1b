"""The losses on images with very many boxes."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detector.models import geometry
from detector.models.building import build_loss
from tests.helpers import model_of, random_images, targets_of


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.size = max(self.size, result.nbytes if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("overrides", [["model=ssd300"], ["model=ssd300", "recipe=fast"], ["model=yolov2"]], ids=str)
def test_a_crowd_takes_little_memory_and_gives_the_same_loss(overrides, monkeypatch):
    model = model_of("backbone=tiny", *overrides)
    output, loss = model(torch.zeros(2, *model.preprocessing.wh, 3)), build_loss(model.settings["model"]["loss"])
    sizes = {}
    for count in (30, 2000):
        targets = targets_of(random_images(np.random.default_rng(0), [count, 3]))
        with LargestTensor() as largest:
            found = loss(output, targets)
        sizes[count] = largest.size
    assert sizes[2000] <= 2 * sizes[30] + 2000 * 512  # All its IoUs at once would be 16 times as much, or more.
    monkeypatch.setattr(geometry, "BOXES_AT_ONCE", 4000)
    torch.testing.assert_close(found, loss(output, targets))
