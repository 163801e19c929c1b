"""Users' classes, however they are annotated."""

import sys
from pathlib import Path

import pytest

from tests.helpers import cli, mistake, write

MODULE = """
from typing import TYPE_CHECKING

import albumentations

from detector import MultiBoxLoss
from detector.models.backbones.darknet import TinyNet
from detector.models.ssd.head import SSDHead

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np
    from torch import Tensor

    from detector import Loss, SSDOutput, Targets


class Net(TinyNet):
    def __init__(self, strides: Sequence[int], width: int) -> None:
        super().__init__(strides, width)

    def forward(self, images: Tensor) -> list[Tensor]:
        return super().forward(images)


class Head(SSDHead):
    def forward(self, features: Sequence[Tensor]) -> SSDOutput:
        return super().forward(features)


class ScaledLoss(MultiBoxLoss):
    def __init__(self, scales: Sequence[float], power: int, **settings) -> None:
        super().__init__(**settings)
        self.scale = scales[0] ** power

    def forward(self, output: SSDOutput, targets: Targets, images_seen: Tensor) -> Loss:
        loss = super().forward(output, targets)
        return loss._replace(sums=loss.sums | {"seen": self.scale * images_seen * loss.normalizer})


class Invert(albumentations.ImageOnlyTransform):
    def __init__(self, channels: Sequence[int], p: float = 1) -> None:
        super().__init__(p=p)
        self.channels = channels

    def apply(self, image: np.ndarray, **_) -> np.ndarray:
        return 255 - image
"""
OWN = [
    *("backbone._target_=annotated.Net", "model.head._target_=annotated.Head"),
    *("model.loss._target_=annotated.ScaledLoss", "+model.loss.scales=[3]", "+model.loss.power=2"),
    "augment.transforms=[{_target_:annotated.Invert,channels:[0]}]",
]


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"], ids=["deferred", "strings"])
def test_annotations_may_name_what_is_imported_for_type_checkers_only(first_line, quick, monkeypatch):
    write(Path("mine/annotated.py"), first_line + MODULE)
    monkeypatch.delitem(sys.modules, "annotated", raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    arguments = "--config-dir", "mine", *quick, *OWN, "trainer.steps=2", "trainer.log_every=1"
    assert "seen 36.000" in cli("train", *arguments)  # 3 squared, times the first step's 4 images.
    assert "backbone.width must be a whole number" in mistake("train", *arguments, "backbone.width=wide")
    assert "Did you mean width" in mistake("train", *arguments, "+backbone.widht=2")
