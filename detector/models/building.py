"""A detector and its loss, from their settings."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from torch import nn

from detector.errors import DetectorError
from detector.models.backbones.base import Backbone
from detector.models.detector import Detector, Head
from detector.models.pyramid.loss import IoUAwareLoss
from detector.models.pyramid.neck import TopDownNeck
from detector.models.scale import Scale
from detector.models.ssd.loss import MultiBoxLoss
from detector.preprocessing import Preprocessing, width_height
from detector.settings.parts import BACKBONE_KEYS, build, locate
from detector.settings.value import Settings


def training_wh(model: Settings) -> tuple[int, int]:
    """The width and height of what the network sees in training."""
    return width_height(model.window or model.size)


def training_preprocessing(model: Settings) -> Preprocessing:
    """How training scales whole images, before it cuts windows from them."""
    return Preprocessing(model.size, model.resize, zoom=model.zoom if model.sized_by == "pixels" else None)


def head_strides(model: Settings) -> Sequence[int]:
    """The strides of the feature maps that the head is given."""
    return (model.neck.channels and model.neck.strides) or model.strides


def head_class(model: Settings) -> type[Head]:
    return cast(type[Head], locate(model.head._target_))


def prior_keys(model: Settings) -> list[str]:
    """The dotted keys that the model's head can fit to the data."""
    return [f"model.head.{key}" for key in head_class(model).prior_keys]


def build_model(
    settings: Settings,
    classes: Sequence[str],
    pretrained: bool = False,
    normalization: Mapping[str, Any] | None = None,
    backbone: Backbone | None = None,
) -> Detector:
    """The model that the `backbone` and `model` settings describe.

    pretrained: whether to load the weights that `backbone.weights` names. All others are random.
    normalization: the input's `mean` and `std`, if they are not the backbone's own.
    backbone: one to use in place of the described one.
    """
    model = settings.model
    if backbone is None:
        if "backbone._target_" not in settings:
            raise DetectorError("The backbone names no class. If it is your own, add --config-dir and its option.")
        backbone = build(settings.backbone, without=BACKBONE_KEYS, strides=[*model.strides])
    if pretrained and (weights := settings.backbone.weights) is not None:
        backbone.load_pretrained(None if weights == "default" else Path(weights).expanduser())
    mean, std = backbone.mean, backbone.std
    if normalization:
        mean, std = tuple(normalization["mean"]), tuple(normalization["std"])
    preprocessing = Preprocessing(model.size, model.resize, mean, std, pixel_range=model.pixel_range)
    head, postprocessing, neck = partial(build, model.head), build(model.postprocessing), None
    if model.neck.channels:
        in_channels = [shape[0] for shape in backbone.feature_shapes(model.size)]
        neck = TopDownNeck(model.strides, in_channels, head_strides(model), model.neck.channels)
    scale = Scale(preprocessing, **model.select("scale", "sized_by", "zoom", "zoom_range"))
    detector = Detector(
        backbone, head, classes, preprocessing, postprocessing, settings, neck, model.window, model.shrinks, scale
    )
    detector.resize_input(model.size, model.tile)
    return detector


def build_loss(loss: Settings) -> nn.Module:
    """The loss that `model.loss` describes. `iou_aware` mixes IoUAwareLoss into MultiBoxLoss or a subclass of it."""
    part: Any = locate(loss._target_)
    if loss.get("iou_aware") and not issubclass(part, IoUAwareLoss):
        if not issubclass(part, MultiBoxLoss):
            raise DetectorError(f"model.loss.iou_aware is for MultiBoxLoss and its subclasses, not {part.__name__}.")
        part = type(part.__name__, (IoUAwareLoss, part), {"__module__": part.__module__})
    return build({**loss, "_target_": part}, without=["iou_aware"])
