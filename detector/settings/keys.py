"""The types of the keys that become no part's argument. Within these groups, any other key is an error."""

from typing import Annotated, Any, Literal, TypedDict

from annotated_types import Gt

from detector.preprocessing import Resize, Size
from detector.ranges import NonNegativeInt, Positive, PositiveInt, Precision


class BackboneKeys(TypedDict):
    weights: str | None
    frozen_stages: NonNegativeInt
    frozen_norms: bool


class NeckKeys(TypedDict):
    channels: PositiveInt | None
    strides: list[PositiveInt] | None


class LossKeys(TypedDict):
    iou_aware: bool | None


class ModelKeys(TypedDict):
    size: Size
    window: Size | None
    tile: Size | None
    resize: Resize
    scale: Literal["auto", "image", "pixels"]
    sized_by: Literal["image", "pixels"]
    zoom: Positive | None
    zoom_range: tuple[Positive, Positive] | None
    pixel_range: tuple[float, float] | None
    shrinks: list[Annotated[int, Gt(1)]]
    strides: list[PositiveInt]
    neck: NeckKeys
    head: Any
    loss: LossKeys
    postprocessing: Any


class Architecture(TypedDict):
    backbone: BackboneKeys
    model: ModelKeys


class DeviceKeys(TypedDict):
    """The `trainer` keys of the verbs that run a model and do not train it."""

    device: str | int
    precision: Precision
    workers: NonNegativeInt | None


class AugmentKeys(TypedDict):
    resize: Resize


class FittingKeys(TypedDict):
    usual_size: Size
    small_object: Positive
    window_size: Size | None
    neck_channels: PositiveInt
    deepest_stride: Literal[8, 16, 32]
    min_detections: PositiveInt


class TrainingKeys(Architecture):
    seed: NonNegativeInt
    fit: bool
    fitting: FittingKeys
    augment: AugmentKeys
