"""SSD's head for a feature pyramid, which models that are fitted to their data use. It is not in the paper.

One set of layers and one set of prior shapes serve every map, as in Lin et al., "Focal Loss for Dense Object
Detection", ICCV 2017, arXiv:1708.02002. So what is learnt from an object of one size holds for all sizes, which counts
most when there are few objects to learn from.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from annotated_types import MinLen
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.anchors import covering_anchors
from detector.models.detector import FeatureShapes, TrainingBoxes
from detector.models.pyramid.levels import across, stride_for
from detector.models.ssd.output import PriorHead, SSDOutput
from detector.ranges import NonNegative, OpenFraction, Positive


class PyramidHead(PriorHead):
    """Predicts from maps of equal channels, each half as wide as the one before.

    shapes: the width and height of each prior in a cell, in cells of its own map.
    output_std, object_prior: as in SSDHead.
    """

    prior_keys = ("shapes",)

    def __init__(
        self,
        feature_shapes: FeatureShapes,
        num_classes: int,
        shapes: Annotated[list[tuple[Positive, Positive]], MinLen(1)],
        output_std: NonNegative | None,
        object_prior: OpenFraction | None,
    ) -> None:
        super().__init__(feature_shapes, num_classes)
        channels = feature_shapes[0][0]
        if any(shape[0] != channels for shape in feature_shapes):
            raise DetectorError("PyramidHead needs maps of equal channels. Set model.neck.channels.")
        self.shapes = shapes
        self.hidden = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for _ in feature_shapes)  # Maps differ in their statistics.
        self.predictors = nn.ModuleList([nn.Conv2d(channels, len(shapes) * self.outputs_per_prior, 3, padding=1)])
        self.initialize(feature_shapes, output_std, object_prior)

    @classmethod
    def fit_priors(cls, boxes: TrainingBoxes, settings: Mapping[str, Any], count: int | None) -> dict[str, Any]:
        strides = stride_for(across(boxes.shapes)).clip(boxes.strides[0], boxes.strides[-1])
        # Priors narrower than a cell would leave gaps between them, for an object to fall into.
        return {"shapes": covering_anchors((boxes.shapes / strides[:, None]).clip(min=1), count, usual=3)}

    def lay_priors(self, feature_shapes: FeatureShapes, growth: Sequence[float]) -> Tensor:
        priors = []
        for level, (_, height, width) in enumerate(feature_shapes):
            columns, rows = torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
            centres = torch.stack([columns, rows], dim=-1)[:, :, None] + 0.5  # (H, W, 1, 2), in this map's cells
            in_cells = torch.cat(torch.broadcast_tensors(centres, torch.tensor(self.shapes)), dim=-1)
            priors.append(in_cells.flatten(0, 2) * 2**level)
        in_finest_cells = zip(self.trained_grid[::-1] * 2, [*growth] * 2, strict=True)  # The input's width and height.
        return torch.cat(priors) / torch.stack([torch.full((), cells) * factor for cells, factor in in_finest_cells])

    def forward(self, features: list[Tensor]) -> SSDOutput:
        maps = [norm(self.hidden(feature)).relu() for norm, feature in zip(self.norms, features, strict=True)]
        return self.list_by_prior([self.predictors[0](feature_map) for feature_map in maps])
