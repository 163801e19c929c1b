"""Exact, fast and readable SSD300 and YOLOv2. docs/python.md shows these names in use.

run = detector.train("data=custom", "data.root=my-folder")
found = detector.load(run.checkpoint)("street.jpg")
print(found.boxes, found.scores, found.names)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from detector.errors import DetectorError

if TYPE_CHECKING:
    from detector.cli.api import evaluate, train
    from detector.inference.predictor import Prediction, Predictor
    from detector.interop.published import load
    from detector.models.backbones.base import Backbone
    from detector.models.detector import Head
    from detector.models.pyramid.head import PyramidHead
    from detector.models.pyramid.loss import IoUAwareLoss
    from detector.models.ssd.loss import MultiBoxLoss
    from detector.models.ssd.matching import match_priors
    from detector.models.ssd.output import SSDOutput
    from detector.models.ssd.priors import PriorBox, decode, encode
    from detector.models.yolov2.head import YoloOutput
    from detector.models.yolov2.loss import YoloLoss
    from detector.models.yolov2.target import build_target
    from detector.reports.results import Result
    from detector.structures import Loss, Targets

_MODULES = {
    "cli.api": "train evaluate",
    "reports.results": "Result",
    "inference.predictor": "Predictor Prediction",
    "interop.published": "load",
    "models.pyramid.head": "PyramidHead",
    "models.pyramid.loss": "IoUAwareLoss",
    "models.backbones.base": "Backbone",
    "models.detector": "Head",
    "models.ssd.output": "SSDOutput",
    "models.ssd.loss": "MultiBoxLoss",
    "models.ssd.matching": "match_priors",
    "models.ssd.priors": "PriorBox encode decode",
    "models.yolov2.head": "YoloOutput",
    "models.yolov2.loss": "YoloLoss",
    "models.yolov2.target": "build_target",
    "structures": "Loss Targets",
}
__all__ = [
    "Backbone", "DetectorError", "Head", "IoUAwareLoss", "Loss", "MultiBoxLoss", "Prediction", "Predictor", "PriorBox",
    "PyramidHead", "Result", "SSDOutput", "Targets", "YoloLoss", "YoloOutput", "build_target", "decode", "encode",
    "evaluate", "load", "match_priors", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Imports a name on first use. Most bring torch, which the command line must not wait for before it can answer."""
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"detector.{module}"), name)
    raise AttributeError(f"module 'detector' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
