"""Everything of SSD above the backbone: L2 normalisation, extra layers and predictors.

See section 2.1 and figure 2 of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.

Shapes: B images, P priors, C classes. A feature map has H x W cells, with A priors in each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import Head
from detector.models.layers import RescalableConv
from detector.models.ssd.priors import VARIANCES, PriorBox, decode
from detector.ranges import NonNegative, NonNegativeInt, OpenFraction, Positive, PositiveInt


class SSDOutput(NamedTuple):
    """What an SSD network predicts for each prior, in the priors' order."""

    offsets: Tensor  # (B, P, 4), as `encode` defines them
    logits: Tensor  # (B, P, 1 + C), background first
    priors_cxcywh: Tensor  # (P, 4), in fractions of the input
    variances: tuple[float, float] = VARIANCES


class L2Norm(nn.Module):
    """Scales each cell's features to unit length, and then each channel by a learnt factor (section 3.1)."""

    def __init__(self, channels: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), float(scale)))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()  # The sum of squares overflows half precision.
        return features * (features.square().sum(dim=1, keepdim=True) + 1e-10).rsqrt() * self.weight[:, None, None]


class SSDHead(Head):
    """Adds ever smaller feature maps to the backbone's, and predicts offsets and classes from all of them.

    priors: the priors of each feature map, the backbone's first.
    extras: for each extra pair of convolutions, the channels of the first, which is 1x1, and then the channels,
        kernel size, stride and padding of the second.
    l2_norm_scale: the factor that the first map's L2 normalisation starts with.
    output_std: the standard deviation that the predictors' weights start with, or None for Xavier's.
    object_prior: the probability of an object that each prior starts with, or None for equal logits.
    """

    priors_cxcywh: Tensor

    def __init__(
        self,
        feature_shapes: Sequence[Sequence[int]],
        num_classes: int,
        priors: PriorBox,
        extras: Sequence[tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, NonNegativeInt]],
        l2_norm_scale: Positive,
        output_std: NonNegative | None,
        object_prior: OpenFraction | None,
    ) -> None:
        super().__init__()
        self.prior_box = priors
        self.num_classes = num_classes
        channels = [shape[0] for shape in feature_shapes]
        cells = [shape[1] for shape in feature_shapes]

        self.l2_norm = L2Norm(channels[0], l2_norm_scale)
        self.extras = nn.ModuleList()
        for narrow, wide, kernel, stride, padding in extras:
            kernel = min(kernel, cells[-1] + 2 * padding)  # A small input leaves maps narrower than the kernel.
            self.extras.append(
                nn.Sequential(
                    RescalableConv(channels[-1], narrow, 1),
                    nn.ReLU(inplace=True),
                    RescalableConv(narrow, wide, kernel, stride, padding),
                    nn.ReLU(inplace=True),
                )
            )
            channels.append(wide)
            cells.append(_cells_after(self.extras[-1], cells[-1]))

        self.register_buffer("priors_cxcywh", self.prior_box.generate(cells), persistent=False)
        # One convolution on each map gives every prior its 4 offsets and its 1 + C logits.
        self.predictors = nn.ModuleList(
            nn.Conv2d(width, len(self.prior_box.shapes(level)) * (5 + num_classes), 3, padding=1)
            for level, width in enumerate(channels)
        )
        self._initialize(output_std, object_prior)

    @torch.no_grad()
    def _initialize(self, output_std: float | None, object_prior: float | None) -> None:
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.xavier_uniform_(conv.weight)
                nn.init.zeros_(conv.get_parameter("bias"))
        for conv in self.predictors:
            if output_std is not None:
                nn.init.normal_(conv.get_parameter("weight"), std=output_std)
            if object_prior is not None:
                # With the C class logits at 0, this background logit leaves the classes `object_prior` of the softmax.
                background_odds = self.num_classes * (1 - object_prior) / object_prior
                conv.get_parameter("bias").view(-1, 5 + self.num_classes)[:, 4] = math.log(background_odds)

    def resize_input(self, feature_shapes: Sequence[Sequence[int]], growth: float) -> None:
        """A convolution knows sizes in pixels, so on a larger input the priors become smaller fractions of it."""
        cells = [shape[1] for shape in feature_shapes]
        for extra in self.extras:
            cells.append(_cells_after(extra, cells[-1]))
        if min(cells) < 1:
            raise DetectorError("This model.size is too small for the extra layers that the model was trained with.")
        centres, sizes = self.prior_box.generate(cells).split(2, dim=1)
        self.priors_cxcywh = torch.cat([centres, sizes / growth], dim=1)

    def box_shapes(self) -> Tensor:
        return self.priors_cxcywh[:, 2:].unique(dim=0)

    def output_layers(self) -> list[nn.Module]:
        return list(self.predictors)

    def forward(self, features: list[Tensor]) -> SSDOutput:
        # 1. The extra layers go on from the backbone's last feature map. Only the first map is normalised.
        maps = list(features)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        maps[0] = self.l2_norm(maps[0])

        # 2. Predict from every map, and list the predictions in the priors' order: map, row, column, shape.
        predictions = []
        for predictor, feature_map in zip(self.predictors, maps, strict=True):
            by_cell = predictor(feature_map).permute(0, 2, 3, 1)  # (B, H, W, A x (5 + C))
            predictions.append(by_cell.flatten(1).unflatten(1, (-1, 5 + self.num_classes)))  # (B, H x W x A, 5 + C)
        offsets, logits = torch.cat(predictions, dim=1).split([4, 1 + self.num_classes], dim=-1)
        return SSDOutput(offsets, logits, self.priors_cxcywh, self.prior_box.variances)

    def decode(self, output: SSDOutput) -> tuple[Tensor, Tensor]:
        boxes = decode(output.offsets.float(), output.priors_cxcywh, output.variances)
        # An optimisation: a CPU takes the softmax of a few classes ten times as fast when they are not the last axis.
        probabilities = output.logits.float().mT.softmax(dim=1).mT
        return boxes, probabilities[..., 1:]  # The background's is dropped.


def _cells_after(layers: nn.Module, cells: int) -> int:
    """Returns the side of the map that a chain of convolutions makes from one of `cells` a side."""
    for conv in layers.children():
        if isinstance(conv, nn.Conv2d):
            cells = (cells + 2 * int(conv.padding[0]) - conv.kernel_size[0]) // conv.stride[0] + 1
    return cells
