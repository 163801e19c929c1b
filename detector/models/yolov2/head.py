"""Everything of YOLOv2 above the backbone, and what its outputs mean.

See sections 2 and 3 of Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017, arXiv:1612.08242.

Shapes: B images, C classes, and a grid of H x W cells with A anchors in each. A slot is one anchor in one cell, so
there are S = H x W x A slots.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import torch
from annotated_types import MinLen, MultipleOf
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.anchors import covering_anchors
from detector.models.detector import FeatureShapes, Head, TrainingBoxes
from detector.models.geometry import bounded_exp, cxcywh_to_xyxy
from detector.models.layers import NEVER, DarknetConv, reorg
from detector.ranges import NonNegative, OpenFraction, Positive, PositiveInt


class YoloOutput(NamedTuple):
    """What a YOLOv2 network predicts for each slot. Slots are ordered by row, column and anchor."""

    raw: Tensor  # (B, S, 5 + C): tx, ty, tw, th, objectness, class logits
    anchors_wh: Tensor  # (A, 2), in cells
    grid_hw: tuple[int, int]

    def boxes_in_cells(self) -> Tensor:
        """Returns the predicted boxes as (B, S, 4) xyxy, by the paper's "Direct location prediction" (figure 3)."""
        height, width = self.grid_hw
        t = self.raw[..., :4].float().unflatten(1, (height, width, -1))  # (B, H, W, A, 4)
        columns, rows = (torch.arange(length, device=t.device) for length in (width, height))
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)[:, :, None]  # (H, W, 1, 2)
        centre = cells + t[..., :2].sigmoid()
        size = self.anchors_wh * bounded_exp(t[..., 2:])
        return cxcywh_to_xyxy(torch.cat([centre, size], dim=-1)).flatten(1, 3)

    def image_in_cells(self) -> Tensor:
        """Returns (W, H, W, H): the factors that take xyxy boxes from fractions of the input to cells."""
        height, width = self.grid_hw
        # Filled on the device: a copy from the host could not be captured in a CUDA graph.
        return torch.stack([self.anchors_wh.new_full((), length) for length in (width, height) * 2])


class YoloHead(Head):
    """Predicts from the coarse feature map, joined by the fine one through the passthrough layer.

    anchors: the width and height of each anchor, in cells.
    channels: the width of the 3x3 convolutions, or None for a backbone that ends in them.
    passthrough_channels: the channels that the fine map is reduced to before `reorg`. With None there is no
        passthrough layer, and only one map: a neck's, which has the fine detail already.
    output_std: the standard deviation that the last layer's weights start with, or None for torch's default.
    object_prior: the objectness that each slot starts with, or None for about one half.
    """

    anchors_wh: Tensor
    prior_keys = ("anchors",)

    def __init__(
        self,
        feature_shapes: FeatureShapes,
        num_classes: int,
        anchors: Annotated[list[tuple[Positive, Positive]], MinLen(1)],
        channels: PositiveInt | None,
        passthrough_channels: Annotated[PositiveInt, MultipleOf(4)] | None = None,
        output_std: NonNegative | None = None,
        object_prior: OpenFraction | None = None,
    ) -> None:
        super().__init__()
        self.has_passthrough = passthrough_channels is not None
        self.resize_input(feature_shapes)
        self.num_classes = num_classes
        self.register_buffer("anchors_wh", torch.tensor(anchors, dtype=torch.float32), persistent=False)
        fine, coarse = feature_shapes[0][0], feature_shapes[-1][0]
        # The layers stand in the order of Darknet's weight files.
        self.trunk = nn.Sequential()
        if channels is None:
            channels = coarse
        else:
            self.trunk.extend([DarknetConv(coarse, channels, 3), DarknetConv(channels, channels, 3)])
        if passthrough_channels is not None:
            self.passthrough = DarknetConv(fine, passthrough_channels, 1)
            self.merge = DarknetConv(4 * passthrough_channels + channels, channels, 3)
        self.predictor = nn.Conv2d(channels, len(anchors) * (5 + num_classes), 1)
        if output_std is not None:
            nn.init.normal_(self.predictor.weight, std=output_std)
        if object_prior is not None:
            bias = self.predictor.get_parameter("bias").detach()
            bias.view(len(anchors), -1)[:, 4] = math.log(object_prior / (1 - object_prior))

    @classmethod
    def choose_strides(cls, useful: list[int], deepest: int) -> list[int]:
        """YOLOv2 has one grid, and needs only one cell for an object."""
        return [min(2 * useful[0], deepest)]

    @classmethod
    def fit_priors(cls, boxes: TrainingBoxes, settings: Mapping[str, Any], count: int | None) -> dict[str, Any]:
        return {"anchors": covering_anchors(boxes.shapes / boxes.strides[-1], count, usual=5)}

    def resize_input(self, feature_shapes: FeatureShapes, growth: Sequence[float] = (1, 1)) -> None:
        """Anchors are in cells, so they keep their size in pixels on any grid."""
        *finer, self.grid_wh = grids = [(width, height) for _, height, width in feature_shapes]
        if finer != [(2 * self.grid_wh[0], 2 * self.grid_wh[1])] * self.has_passthrough:
            wanted = "two feature maps, the first twice as wide as the second" if self.has_passthrough else "one map"
            raise DetectorError(f"YOLOv2 needs {wanted}, but got {grids} cells. The input must be a multiple of 32.")

    def box_shapes(self) -> Tensor:
        return self.anchors_wh / self.anchors_wh.new_tensor(self.grid_wh)

    def output_layers(self) -> list[nn.Module]:
        return [self.predictor]

    def forward(self, features: list[Tensor]) -> YoloOutput:
        hidden = self.trunk(features[-1])
        if self.has_passthrough:
            # The passthrough layer ("Fine-Grained Features") folds the fine map to the coarse one's height and width.
            # `reorg` loses the channels_last layout, without which the next convolution, the largest, is slower.
            detail = reorg(self.passthrough(features[0])).contiguous(memory_format=torch.channels_last)
            hidden = self.merge(torch.cat([detail, hidden], dim=1))
        grid = self.predictor(hidden)  # (B, A x (5 + C), H, W)
        raw = grid.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, 5 + self.num_classes))  # (B, S, 5 + C)
        return YoloOutput(raw, self.anchors_wh, (grid.shape[2], grid.shape[3]))

    def as_background(self, output: YoloOutput, classes: Tensor) -> YoloOutput:
        boxes, objectness, logits = output.raw.float().tensor_split([4, 5], dim=-1)
        shares, is_merged = logits.log_softmax(dim=-1), classes[:, None]
        known, merged = (
            shares.masked_fill(mask, NEVER).logsumexp(-1, keepdim=True) for mask in (is_merged, ~is_merged)
        )
        # The log of the odds of an object of a known class, against either no object or one of another class.
        objectness = known - torch.logaddexp(-objectness, merged)
        return output._replace(raw=torch.cat([boxes, objectness, logits.masked_fill(is_merged, NEVER)], dim=-1))

    def decode(self, output: YoloOutput) -> tuple[Tensor, Tensor]:
        raw = output.raw.float()
        scores = raw[..., 4:5].sigmoid() * raw[..., 5:].softmax(dim=-1)  # Objectness x P(class | object)
        return output.boxes_in_cells() / output.image_in_cells(), scores
