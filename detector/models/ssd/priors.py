"""SSD's default boxes, and the offsets that lead from them to other boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detector.boxes import centres, sizes
from detector.errors import DetectorError
from detector.models.geometry import around, grown


@dataclass(frozen=True)
class PriorBox:
    """One entry a feature map in each list; steps and sizes are pixels of an `image_size` input."""

    image_size: int
    feature_maps: Sequence[int]
    steps: Sequence[float]
    min_sizes: Sequence[float]
    max_sizes: Sequence[float]
    aspect_ratios: Sequence[Sequence[float]]
    variances: Sequence[float] = (0.1, 0.2)
    clip: bool = True

    def __post_init__(self) -> None:
        names = ("feature_maps", "steps", "min_sizes", "max_sizes", "aspect_ratios")
        lengths = {name: len(getattr(self, name)) for name in names}
        if len(set(lengths.values())) > 1:
            raise DetectorError(f"The priors need one entry a feature map in each list, but have {lengths}.")
        if len(self.variances) != 2 or min(self.variances) <= 0:
            raise DetectorError(f"The priors' variances must be two positive numbers, not {self.variances}.")
        ratios = [ratio for level in self.aspect_ratios for ratio in level]
        if min(self.image_size, *self.steps, *self.min_sizes, *self.max_sizes, *ratios) <= 0:
            raise DetectorError("The priors' steps, sizes and aspect ratios must all be positive.")

    def shapes(self, level: int) -> list[tuple[float, float]]:
        """The width and height of each prior in a cell of one map, as fractions of the input."""
        small = self.min_sizes[level] / self.image_size
        large = math.sqrt(self.min_sizes[level] * self.max_sizes[level]) / self.image_size
        shapes = [(small, small), (large, large)]
        for ratio in self.aspect_ratios[level]:
            long, short = small * math.sqrt(ratio), small / math.sqrt(ratio)
            shapes += [(long, short), (short, long)]
        return shapes

    def generate(self, feature_maps: Sequence[int] | None = None) -> Tensor:
        """(P, 4) cxcywh as fractions of the input, in the order map, row, column, shape.

        `steps` hold for the stated maps. Where a network's real ones differ, cells are spread evenly instead.
        """
        feature_maps = list(feature_maps or self.feature_maps)
        steps = [step / self.image_size for step in self.steps]
        if feature_maps != list(self.feature_maps):
            steps = [1 / cells for cells in feature_maps]
        priors = torch.tensor(
            [
                ((column + 0.5) * step, (row + 0.5) * step, width, height)
                for level, (cells, step) in enumerate(zip(feature_maps, steps, strict=True))
                for shapes in [self.shapes(level)]
                for row in range(cells)
                for column in range(cells)
                for width, height in shapes
            ]
        )
        return priors.clamp(0, 1) if self.clip else priors


def encode(boxes: Tensor, matches: Tensor, priors_cxcywh: Tensor, variances: Sequence[float]) -> Tensor:
    """boxes (B, G, 4) xyxy, and each prior's number among them (B, P) -> (B, P, 4): the offsets that lead there.

    They are (centre - prior centre) / (v0 x prior size), and (log size - log prior size) / v1. Written as one
    subtraction and one division, the logarithms are taken once a box and not once a prior.
    """
    centre, size = priors_cxcywh.T[:2], priors_cxcywh.T[2:]  # Priors last, as the head has them in memory.
    origin = torch.cat([centre, size.log()])
    unit = torch.cat([variances[0] * size, torch.full_like(size, variances[1])])
    places = torch.cat([centres(boxes), sizes(boxes).clamp(min=1e-9).log()], dim=-1).mT
    return ((places.gather(2, matches[:, None].expand(-1, 4, -1)) - origin) / unit).mT


def decode(offsets: Tensor, priors_cxcywh: Tensor, variances: Sequence[float]) -> Tensor:
    """(B, P, 4) offsets -> xyxy boxes: the inverse of `encode`."""
    centre, size = priors_cxcywh.T.contiguous().split(2)
    shift, scale = offsets.mT.split(2, dim=1)
    return around(centre + shift * (variances[0] * size), grown(size, scale * variances[1]), dim=1).mT
