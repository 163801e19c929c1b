"""A detector as the engine sees it: a backbone, a head and what surrounds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from detector.models.backbones.base import Backbone
from detector.preprocessing import Preprocessing
from detector.ranges import Fraction, PositiveInt
from detector.runtime.parts import Settings


@dataclass(frozen=True)
class Postprocessing:
    """Which of the decoded boxes are reported."""

    score_threshold: Fraction
    nms_threshold: Fraction
    max_per_image: PositiveInt
    max_per_class: PositiveInt | None = None  # Counted before NMS.


class Head(nn.Module):
    """Turns a backbone's feature maps into raw outputs, and raw outputs into boxes and scores.

    A constructor takes `feature_shapes` (each map's C, H, W) and `num_classes`, and then the keys under `model.head`.
    Among those, short recipes set `output_std` and `object_prior`.
    """

    shared_outputs = 5  # For each prior or anchor, the outputs that come before those of the classes.

    def box_shapes(self) -> Tensor:
        """(K, 2): the distinct widths and heights of its priors or anchors, as fractions of the input."""
        raise NotImplementedError

    def resize_input(self, feature_shapes: Sequence[Sequence[int]], growth: float) -> None:
        """Prepares a trained head for inputs `growth` times as wide. A head with no fixed grid has nothing to do."""

    def output_layers(self) -> list[nn.Module]:
        """The layers whose size depends on the classes."""
        raise NotImplementedError

    def decode(self, output: Any) -> tuple[Tensor, Tensor]:
        """Raw outputs -> boxes (B, N, 4) xyxy as fractions of the input, and scores (B, N, C)."""
        raise NotImplementedError


class Detector(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        head: Callable[..., Head],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        postprocessing: Postprocessing,
        settings: Settings,
    ) -> None:
        """`head` is called with the backbone's `feature_shapes` and `num_classes`. `settings` go into checkpoints."""
        super().__init__()
        self.backbone = backbone
        self.head = head(feature_shapes=backbone.feature_shapes(preprocessing.size), num_classes=len(classes))
        self.classes, self.settings = list(classes), settings
        self.preprocessing = preprocessing
        self.postprocessing = postprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std, dtype=torch.float32), persistent=False)

    def forward(self, images: Tensor) -> Any:
        """(B, H, W, 3) RGB from 0 to 255 -> the head's raw outputs."""
        # The permutation moves nothing: (B, H, W, 3) in memory is channels_last.
        pixels = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        return self.head(self.backbone(pixels))

    def resize_input(self, size: int) -> None:
        """Runs the same weights on inputs of another size from now on."""
        self.head.resize_input(self.backbone.feature_shapes(size), size / self.preprocessing.size)
        self.preprocessing = replace(self.preprocessing, size=size)

    def place(self, device: torch.device) -> "Detector":
        """Moves the model to a device, in the memory layout that convolutions run fastest in."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
