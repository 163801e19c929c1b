"""Everything of SSD above the backbone: L2 normalisation, extra layers and predictors.

See section 2.1 and figure 2 of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import FeatureShapes, TrainingBoxes
from detector.models.layers import RescalableConv
from detector.models.ssd.output import PriorHead, SSDOutput
from detector.models.ssd.priors import PriorBox
from detector.models.ssd.scales import fit_scales
from detector.ranges import NonNegative, NonNegativeInt, OpenFraction, Positive, PositiveInt


class L2Norm(nn.Module):
    """Scales each cell's features to unit length, and then each channel by a learnt factor (section 3.1)."""

    def __init__(self, channels: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), float(scale)))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()  # The sum of squares overflows half precision.
        return features * (features.square().sum(dim=1, keepdim=True) + 1e-10).rsqrt() * self.weight[:, None, None]


class SSDHead(PriorHead):
    """Adds ever smaller feature maps to the backbone's, and predicts offsets and classes from all of them.

    priors: the priors of each feature map, the backbone's first.
    extras: for each extra pair of convolutions, the channels of the first, which is 1x1, and then the channels,
        kernel size, stride and padding of the second.
    l2_norm_scale: the factor that the first map's L2 normalisation starts with.
    output_std: the standard deviation that the predictors' weights start with, or None for Xavier's.
    object_prior: the probability of an object that each prior starts with, or None for equal logits.
    background_logits: more than one in torchvision's COCO model, which has logits for ids that no class has.
    """

    prior_keys = ("priors.min_sizes", "priors.max_sizes")
    has_fixed_input = True  # The extra layers end in a map of one cell.

    def __init__(
        self,
        feature_shapes: FeatureShapes,
        num_classes: int,
        priors: PriorBox,
        extras: Sequence[tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, NonNegativeInt]],
        l2_norm_scale: Positive,
        output_std: NonNegative | None,
        object_prior: OpenFraction | None,
        background_logits: PositiveInt = 1,
    ) -> None:
        super().__init__(feature_shapes, num_classes, background_logits)
        self.prior_box, self.variances = priors, priors.variances
        channels = [shape[0] for shape in feature_shapes]

        self.l2_norm = L2Norm(channels[0], l2_norm_scale)
        self.extras = nn.ModuleList()
        for narrow, wide, kernel, stride, padding in extras:
            # A small input leaves maps narrower than the kernel.
            kernel = min(kernel, min(self._grids(feature_shapes)[-1]) + 2 * padding)
            self.extras.append(
                nn.Sequential(
                    RescalableConv(channels[-1], narrow, 1),
                    nn.ReLU(inplace=True),
                    RescalableConv(narrow, wide, kernel, stride, padding),
                    nn.ReLU(inplace=True),
                )
            )
            channels.append(wide)

        priors.check_levels(len(channels))
        self.trained_grids = self._grids(feature_shapes)
        self.predictors = nn.ModuleList(
            nn.Conv2d(width, len(priors.shapes(level)) * self.outputs_per_prior, 3, padding=1)
            for level, width in enumerate(channels)
        )
        self.initialize(feature_shapes, output_std, object_prior)

    def forward(self, features: list[Tensor]) -> SSDOutput:
        # 1. The extra layers go on from the backbone's last feature map. Only the first map is normalised.
        maps = list(features)
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        maps[0] = self.l2_norm(maps[0])

        # 2. Each map has its own predictor.
        return self.list_by_prior([predictor(each) for predictor, each in zip(self.predictors, maps, strict=True)])

    def lay_priors(self, feature_shapes: FeatureShapes, growth: Sequence[float]) -> Tensor:
        grids = self._grids(feature_shapes)
        if min(grids[-1]) < 1:
            raise DetectorError("This model.size is too small for the extra layers that the model was trained with.")
        # The later maps' outer cells lie far from the edges, and by as many pixels on an input of any size.
        margins = [(0.5 / columns / growth[0], 0.5 / rows / growth[1]) for rows, columns in self.trained_grids]
        centres, sizes = self.prior_box.generate(grids, margins).split(2, dim=1)
        # The sizes are stated for a square, and keep their shape in a rectangle of the same area.
        elongation = math.sqrt(self.trained_grid[1] / self.trained_grid[0])
        return torch.cat([centres, sizes / torch.tensor([growth[0] * elongation, growth[1] / elongation])], dim=1)

    @classmethod
    def fit_priors(cls, boxes: TrainingBoxes, settings: Mapping[str, Any], count: int | None) -> dict[str, Any]:
        stated = settings["priors"]
        fitted = fit_scales(boxes.shapes * stated["image_size"] / math.sqrt(math.prod(boxes.size)), stated, not count)
        return {f"priors.{key}": value for key, value in fitted.items()}

    def _grids(self, feature_shapes: FeatureShapes) -> list[tuple[int, int]]:
        """Returns the height and width of every map: the backbone's, and then those of the extra layers."""
        grids = [(height, width) for _, height, width in feature_shapes]
        for extra in self.extras:
            conv = cast(nn.Conv2d, extra.get_submodule("2"))
            shrink, stride = conv.kernel_size[0] - 2 * int(conv.padding[0]), conv.stride[0]
            height, width = ((cells - shrink) // stride + 1 for cells in grids[-1])
            grids.append((height, width))
        return grids
