"""A step that runs on the meta device, and compiles whole, reads nothing back and has no data-dependent shape.

The compiled kernels themselves are built and run by scripts/build_kernels.py.
"""

import numpy as np
import pytest
import torch

from detector.models.building import build_loss
from detector.models.yolov2.loss import YoloLoss
from tests.helpers import model_of, random_images, settings_of, targets_of

SETUPS = [
    ["model=ssd300"],
    ["model=ssd300", "backbone=tiny", "model.loss.priors_per_box=16"],
    ["model=yolov2", "recipe=classic"],
    ["model=yolov2", "recipe=paper", "backbone=resnet18"],
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("overrides", SETUPS, ids=" ".join)
def test_forward_loss_and_backward_need_no_values(overrides, compiled):
    model, loss = model_of(*overrides).place(torch.device("meta")), build_loss(settings_of(*overrides)["model"]["loss"])
    size = model.preprocessing.size
    targets = targets_of(random_images(np.random.default_rng(0), [3, 0]))

    def total(images, targets, images_seen):
        progress = {"images_seen": images_seen} if isinstance(loss, YoloLoss) else {}
        return loss(model(images), targets, **progress).total

    torch._dynamo.reset()
    run = torch.compile(total, fullgraph=True, dynamic=False, backend="eager") if compiled else total
    images = torch.zeros(2, size, size, 3, dtype=torch.uint8, device="meta")
    run(images, targets.to("meta"), torch.tensor(0, device="meta")).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())
