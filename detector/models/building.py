"""A detector from its settings."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from detector.models.backbones.base import Backbone
from detector.models.detector import Detector
from detector.models.pyramid.neck import TopDownNeck
from detector.preprocessing import Preprocessing, Resize, Size
from detector.ranges import NonNegativeInt, PositiveInt
from detector.settings.parts import Settings, build


class BackboneKeys(TypedDict):
    """The keys under `backbone` that are not arguments of its class."""

    weights: str | None
    frozen_stages: NonNegativeInt
    frozen_norms: bool


class NeckKeys(TypedDict):
    channels: PositiveInt | None
    strides: list[PositiveInt] | None


class ModelKeys(TypedDict):
    size: Size
    window: Size | None
    tile: Size | None
    neck: NeckKeys
    resize: Resize
    strides: list[PositiveInt]


class Architecture(TypedDict):
    backbone: BackboneKeys
    model: ModelKeys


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
    model = settings["model"]
    if backbone is None:
        backbone = build(settings["backbone"], without=[*BackboneKeys.__annotations__], strides=model["strides"])
    if pretrained and (weights := settings["backbone"]["weights"]) is not None:
        backbone.load_pretrained(None if weights == "default" else Path(weights).expanduser())
    mean, std = backbone.mean, backbone.std
    if normalization:
        mean, std = tuple(normalization["mean"]), tuple(normalization["std"])
    preprocessing = Preprocessing(model["size"], model["resize"], mean, std)
    head, postprocessing = partial(build, model["head"]), build(model["postprocessing"])
    neck = None
    if channels := model.get("neck", {}).get("channels"):
        in_channels = [shape[0] for shape in backbone.feature_shapes(model["size"])]
        neck = TopDownNeck(model["strides"], in_channels, model["neck"]["strides"] or model["strides"], channels)
    detector = Detector(backbone, head, classes, preprocessing, postprocessing, settings, neck, model.get("window"))
    detector.resize_input(model["size"], model.get("tile"))
    return detector
