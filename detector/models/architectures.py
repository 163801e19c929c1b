"""A model as plain data, and back. Files name architectures from this table, never code to import."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import nn

from detector.errors import DetectorError
from detector.models.backbones.base import Backbone
from detector.models.backbones.darknet import Darknet19, TinyNet
from detector.models.backbones.timm_model import TimmBackbone
from detector.models.backbones.vgg import VGG16
from detector.models.detector import Detector, Head, Postprocessing
from detector.models.ssd.head import SSDHead
from detector.models.yolov2.head import YoloHead
from detector.preprocessing import Preprocessing

# Checkpoints hold these names, so they never change.
BACKBONES: dict[str, type[Backbone]] = {
    "vgg16": VGG16,
    "darknet19": Darknet19,
    "tiny": TinyNet,
    "timm": TimmBackbone,
}
HEADS: dict[str, type[Head]] = {"ssd": SSDHead, "yolov2": YoloHead}


def describe(model: Detector) -> dict[str, Any]:
    return {
        "backbone": _describe_part(model.backbone, BACKBONES),
        "head": _describe_part(model.head, HEADS),
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "postprocessing": asdict(model.postprocessing),
    }


def rebuild(description: dict[str, Any], backbone: Backbone | None = None) -> Detector:
    """The described model with fresh weights. A backbone of the user's own must be passed in."""
    if backbone is None:
        if description["backbone"]["name"] is None:
            raise DetectorError(
                "The model has a backbone of your own, which a file cannot ask for. Name it again as you did "
                "for training: backbone=NAME, or load(path, backbone=...) in Python."
            )
        backbone = BACKBONES[description["backbone"]["name"]](**description["backbone"]["arguments"])
    return Detector(
        backbone,
        partial(HEADS[description["head"]["name"]], **description["head"]["arguments"]),
        description["classes"],
        Preprocessing(**description["preprocessing"]),
        Postprocessing(**description["postprocessing"]),
    )


def _describe_part(part: nn.Module, table: Mapping[str, type]) -> dict[str, Any]:
    name = next((name for name, kind in table.items() if type(part) is kind), None)
    return {"name": name, "arguments": part.arguments if name else {}}
