"""Everything of SSD above the backbone: L2 normalisation, extra layers and predictors."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import Head
from detector.models.layers import RescalableConv
from detector.models.ssd.priors import PriorBox, decode


class SSDOutput(NamedTuple):
    offsets: Tensor  # (B, P, 4)
    logits: Tensor  # (B, P, 1 + C), background first
    priors_cxcywh: Tensor  # (P, 4)
    variances: Sequence[float]


class L2Norm(nn.Module):
    """Gives each cell's features unit length, then a learnt scale for each channel."""

    def __init__(self, channels: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), float(scale)))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()  # The sum of squares overflows half precision.
        return features * (features.square().sum(dim=1, keepdim=True) + 1e-10).rsqrt() * self.weight[:, None, None]


class SSDHead(Head):
    priors_cxcywh: Tensor

    def __init__(
        self,
        feature_shapes: Sequence[Sequence[int]],
        num_classes: int,
        priors: PriorBox | dict[str, Any],
        extras: Sequence[Sequence[int]],
        l2_norm_scale: float = 20.0,
        output_std: float | None = None,
        object_prior: float | None = None,
    ) -> None:
        """
        priors: a PriorBox, or its arguments.
        extras: for each extra pair, the channels of its 1x1 convolution, then the channels, kernel, stride and
            padding of its second.
        output_std: the deviation that the predictors' weights start with; None for Xavier's.
        object_prior: the chance of an object that each prior starts at; None for equal classes.
        """
        super().__init__()
        self.prior_box = priors if isinstance(priors, PriorBox) else PriorBox(**priors)
        self.arguments = {
            "priors": asdict(self.prior_box),
            "extras": [list(extra) for extra in extras],
            "l2_norm_scale": l2_norm_scale,
        }
        self.num_classes = num_classes
        channels = [shape[0] for shape in feature_shapes]
        cells = [shape[1] for shape in feature_shapes]

        self.l2_norm = L2Norm(channels[0], l2_norm_scale)
        self.extras = nn.ModuleList()
        for narrow, wide, kernel, stride, padding in extras:
            kernel = min(kernel, cells[-1] + 2 * padding)  # Small inputs run out of cells.
            self.extras.append(
                nn.Sequential(
                    RescalableConv(channels[-1], narrow, 1),
                    nn.ReLU(inplace=True),
                    RescalableConv(narrow, wide, kernel, stride, padding),
                    nn.ReLU(inplace=True),
                )
            )
            channels.append(wide)
            cells.append((cells[-1] + 2 * padding - kernel) // stride + 1)

        if len(cells) != len(self.prior_box.feature_maps):
            raise DetectorError(
                f"The backbone and the extras give {len(cells)} feature maps, but the priors are stated for "
                f"{len(self.prior_box.feature_maps)}."
            )
        self.register_buffer("priors_cxcywh", self.prior_box.generate(cells), persistent=False)
        # One convolution a map gives each prior's four offsets and its logits together.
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
                background_odds = self.num_classes * (1 - object_prior) / object_prior
                conv.get_parameter("bias").view(-1, 5 + self.num_classes)[:, 4] = math.log(background_odds)

    def box_shapes(self) -> Tensor:
        return self.priors_cxcywh[:, 2:].unique(dim=0)

    def output_layers(self) -> list[nn.Module]:
        return list(self.predictors)

    def forward(self, features: list[Tensor]) -> SSDOutput:
        sources = list(features)
        for extra in self.extras:
            sources.append(extra(sources[-1]))
        sources[0] = self.l2_norm(sources[0])
        maps = [predict(source) for predict, source in zip(self.predictors, sources, strict=True)]
        # Each (B, A x K, H, W) becomes (B, K, H x W x A). With the priors last in memory, work across a prior's few
        # outputs runs over thousands of priors at a time, which vectorises.
        planes = [values.unflatten(1, (-1, 5 + self.num_classes)).permute(0, 2, 3, 4, 1).flatten(2) for values in maps]
        offsets, logits = torch.cat(planes, dim=2).mT.split([4, 1 + self.num_classes], dim=-1)
        return SSDOutput(offsets, logits, self.priors_cxcywh, self.prior_box.variances)

    def decode(self, output: SSDOutput) -> tuple[Tensor, Tensor]:
        boxes = decode(output.offsets.float(), output.priors_cxcywh, output.variances)
        return boxes, output.logits.float().mT.softmax(dim=1)[:, 1:].mT
