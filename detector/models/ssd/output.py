"""What an SSD network predicts, and the part of a head that lists and decodes it.

Shapes: B images, P priors, C classes. A feature map has H x W cells, with A priors in each.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.models.detector import FeatureShapes, Head
from detector.models.layers import NEVER
from detector.models.ssd.priors import VARIANCES, decode


class SSDOutput(NamedTuple):
    """What an SSD network predicts for each prior, in the priors' order."""

    offsets: Tensor  # (B, P, 4), as `encode` defines them
    logits: Tensor  # (B, P, 1 + C), background first
    priors_cxcywh: Tensor  # (P, 4), in fractions of the input
    variances: tuple[float, float] = VARIANCES


class PriorHead(Head):
    """What SSD's heads share: convolutions that give each prior its 4 offsets and its 1 + C logits."""

    predictors: nn.ModuleList
    priors_cxcywh: Tensor  # For the model's own input size,
    trained_priors_cxcywh: Tensor  # and for that of training, if the two differ.
    variances = VARIANCES

    def __init__(self, feature_shapes: FeatureShapes, num_classes: int, background_logits: int = 1) -> None:
        super().__init__()
        self.num_classes, self.shared_outputs = num_classes, 4 + background_logits
        self.outputs_per_prior = self.shared_outputs + num_classes
        self.num_inputs = len(feature_shapes)
        self.grid = self.trained_grid = tuple(feature_shapes[0][1:])  # The height and width of the first map.

    def lay_priors(self, feature_shapes: FeatureShapes, growth: Sequence[float]) -> Tensor:
        """Returns the priors (P, 4) of an input `growth` times as wide and high as that of training.

        A convolution knows sizes in pixels, so on a larger input the priors become smaller fractions of it.
        """
        raise NotImplementedError

    @torch.no_grad()
    def initialize(self, feature_shapes: FeatureShapes, output_std: float | None, object_prior: float | None) -> None:
        for name in ("priors_cxcywh", "trained_priors_cxcywh"):
            self.register_buffer(name, self.lay_priors(feature_shapes, (1, 1)), persistent=False)
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.xavier_uniform_(conv.weight)
                if conv.bias is not None:
                    nn.init.zeros_(conv.bias)
        for conv in self.predictors:
            if output_std is not None:
                nn.init.normal_(conv.get_parameter("weight"), std=output_std)
            if object_prior is not None:
                # With the C class logits at 0, this background logit leaves the classes `object_prior` of the softmax.
                background_odds = self.num_classes * (1 - object_prior) / object_prior
                conv.get_parameter("bias").view(-1, self.outputs_per_prior)[:, 4] = math.log(background_odds)

    def list_by_prior(self, grids: list[Tensor]) -> SSDOutput:
        """Lists the predictors' outputs, each (B, A x (5 + C), H, W), in the priors' order: map, row, column, shape."""
        by_prior = [grid.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, self.outputs_per_prior)) for grid in grids]
        offsets, logits = torch.cat(by_prior, dim=1).split([4, self.outputs_per_prior - 4], dim=-1)
        if self.shared_outputs > 5:  # Several logits for the background become one with the same share of the softmax.
            background, classes = logits.float().tensor_split([self.shared_outputs - 4], dim=-1)
            logits = torch.cat([background.logsumexp(dim=-1, keepdim=True), classes], dim=-1)
        return SSDOutput(offsets, logits, self._priors_of(grids), self.variances)

    def _priors_of(self, grids: list[Tensor]) -> Tensor:
        """Those for training and for the model's own input size are laid out beforehand."""
        rows: Any
        columns: Any
        grid = rows, columns = grids[0].shape[2:]
        if isinstance(rows, torch.SymInt):  # In an exported graph that takes any size.
            rows, columns = torch.full((), rows), torch.full((), columns)
        elif grid in (self.grid, self.trained_grid):
            return self.priors_cxcywh if grid == self.grid else self.trained_priors_cxcywh
        growth = columns / self.trained_grid[1], rows / self.trained_grid[0]
        return self.lay_priors([each.shape[1:] for each in grids[: self.num_inputs]], growth).to(grids[0].device)

    def as_background(self, output: SSDOutput, classes: Tensor) -> SSDOutput:
        logits, is_merged = output.logits.float(), F.pad(classes, (1, 0), value=True)[:, None]  # (B, 1, 1 + C)
        background = logits.masked_fill(~is_merged, NEVER).logsumexp(dim=-1, keepdim=True)
        return output._replace(logits=torch.cat([background, logits.masked_fill(is_merged, NEVER)[..., 1:]], dim=-1))

    def decode(self, output: SSDOutput) -> tuple[Tensor, Tensor]:
        boxes = decode(output.offsets.float(), output.priors_cxcywh, output.variances)
        # An optimisation: a CPU takes the softmax of a few classes ten times as fast when they are not the last axis.
        probabilities = output.logits.float().mT.softmax(dim=1).mT
        return boxes, probabilities[..., 1:]  # The background's is dropped.

    def resize_input(self, feature_shapes: FeatureShapes, growth: Sequence[float]) -> None:
        self.grid = tuple(feature_shapes[0][1:])
        self.priors_cxcywh = self.lay_priors(feature_shapes, growth).to(self.priors_cxcywh.device)

    def box_shapes(self) -> Tensor:
        return self.priors_cxcywh[:, 2:].unique(dim=0)

    def output_layers(self) -> list[nn.Module]:
        return list(self.predictors)
