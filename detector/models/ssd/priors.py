"""SSD's priors, which the paper calls default boxes, and the offsets that lead from a prior to a box.

See section 2.2 of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from detector.boxes import centres, sizes
from detector.errors import DetectorError
from detector.models.geometry import bounded_exp
from detector.ranges import Positive, PositiveInt

VARIANCES = (0.1, 0.2)


@dataclass(frozen=True)
class PriorBox:
    """Lays priors over an image. The defaults are SSD300's for VOC, so `PriorBox().generate()` gives its 8,732.

    Each list has one entry for each feature map. Steps and sizes are in pixels of an `image_size` input.

    feature_maps: the number of cells along a side.
    steps: the distance between the centres of neighbouring cells.
    min_sizes: the side of a cell's small square, which is the scale s_k of the paper's equation 4.
    max_sizes: the next map's scale, s_k+1.
    aspect_ratios: each gives a cell one wide prior and one tall one.
    variances: what the offsets of centres and of sizes are divided by; see `encode`.
    clip: whether to clamp each prior's centre and size to [0, 1].
    """

    image_size: PositiveInt = 300
    feature_maps: Sequence[PositiveInt] = (38, 19, 10, 5, 3, 1)
    steps: Sequence[Positive] = (8, 16, 32, 64, 100, 300)
    min_sizes: Sequence[Positive] = (30, 60, 111, 162, 213, 264)
    max_sizes: Sequence[Positive] = (60, 111, 162, 213, 264, 315)
    aspect_ratios: Sequence[Sequence[Positive]] = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
    variances: tuple[Positive, Positive] = VARIANCES
    clip: bool = True

    def __post_init__(self) -> None:
        names = ("feature_maps", "steps", "min_sizes", "max_sizes", "aspect_ratios")
        lengths = {name: len(getattr(self, name)) for name in names}
        if len(set(lengths.values())) > 1:
            raise DetectorError(f"The priors need one entry for each feature map in every list, but have {lengths}.")
        # Settings are checked against the annotations, but a call from Python is not.
        if len(self.variances) != 2 or min(self.variances) <= 0:
            raise DetectorError(f"The priors' variances must be two positive numbers, not {self.variances}.")
        ratios = [ratio for level in self.aspect_ratios for ratio in level]
        if min(self.image_size, *self.feature_maps, *self.steps, *self.min_sizes, *self.max_sizes, *ratios) <= 0:
            raise DetectorError("The priors' feature maps, steps, sizes and aspect ratios must all be positive.")

    def shapes(self, level: int) -> list[tuple[float, float]]:
        """Returns the width and height of each prior in a cell of feature map `level`, as fractions of the input."""
        scale = self.min_sizes[level] / self.image_size
        between_scales = math.sqrt(self.min_sizes[level] * self.max_sizes[level]) / self.image_size
        shapes = [(scale, scale), (between_scales, between_scales)]
        for ratio in self.aspect_ratios[level]:
            long, short = scale * math.sqrt(ratio), scale / math.sqrt(ratio)
            shapes += [(long, short), (short, long)]
        return shapes

    def check_levels(self, count: int) -> None:
        if count != len(self.feature_maps):
            raise DetectorError(
                f"The network gives {count} feature maps, but the priors are stated for {len(self.feature_maps)}."
            )

    def generate(
        self,
        feature_maps: Sequence[int | tuple[int, int]] | None = None,
        margins: Sequence[tuple[float, float]] | None = None,
    ) -> Tensor:
        """Returns all P priors as (P, 4) cxcywh, in fractions of the input, ordered by map, row, column and shape.

        Pass `feature_maps`, each a side or a height and a width, if a network's maps differ from the stated ones.
        Their cells are then spread evenly, because `steps` holds only for the stated maps: over the whole image, or
        between `margins`, which are the x and y of each map's first centre.
        """
        grids = [(cells, cells) if isinstance(cells, int) else cells for cells in feature_maps or self.feature_maps]
        self.check_levels(len(grids))
        as_stated = grids == [(cells, cells) for cells in self.feature_maps]
        priors = []
        for level, (rows, columns) in enumerate(grids):
            if as_stated:
                xs = ys = [(cell + 0.5) * self.steps[level] / self.image_size for cell in range(columns)]
            else:
                xs, ys = map(_spread, (columns, rows), margins[level] if margins else (0.5 / columns, 0.5 / rows))
            priors += [(x, y, width, height) for y, x, (width, height) in product(ys, xs, self.shapes(level))]
        return torch.tensor(priors).clamp(0, 1) if self.clip else torch.tensor(priors)


def _spread(cells: int, margin: float) -> list[float]:
    return [margin + (1 - 2 * margin) * cell / (cells - 1) for cell in range(cells)] if cells > 1 else [0.5]


def encode(boxes: Tensor, priors_cxcywh: Tensor, variances: tuple[float, float] = VARIANCES) -> Tensor:
    """Returns the offsets (..., P, 4) that lead from each of the priors (P, 4) to its own xyxy box (..., P, 4).

    This is the paper's equation 2. The division by the variances comes from the authors' Caffe code, and brings
    typical offsets near 1.
    """
    prior_centre, prior_size = priors_cxcywh.split(2, dim=-1)
    centre, size = centres(boxes), sizes(boxes).clamp(min=1e-9)  # Padding has no size, and log(0) is not finite.
    centre_offset = (centre - prior_centre) / (variances[0] * prior_size)
    size_offset = (size / prior_size).log() / variances[1]
    return torch.cat([centre_offset, size_offset], dim=-1)


def decode(offsets: Tensor, priors_cxcywh: Tensor, variances: tuple[float, float] = VARIANCES) -> Tensor:
    """Returns the xyxy boxes (..., P, 4) to which offsets (..., P, 4) lead from the priors. It undoes `encode`."""
    prior_x, prior_y, prior_w, prior_h = priors_cxcywh.unbind(-1)
    dx, dy, dw, dh = offsets.unbind(-1)
    x = prior_x + dx * (variances[0] * prior_w)
    y = prior_y + dy * (variances[0] * prior_h)
    half_w = prior_w / 2 * bounded_exp(dw * variances[1])
    half_h = prior_h / 2 * bounded_exp(dh * variances[1])
    return torch.stack([x - half_w, y - half_h, x + half_w, y + half_h], dim=-1)
