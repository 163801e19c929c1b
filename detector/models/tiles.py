"""Cuts an input that is too large to run at once into overlapping tiles, and joins what is found in them."""

from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil, inf

import torch
from torch import Tensor

# Two tiles place one object slightly differently. Each answers for this many pixels of the other's part, so that an
# object on the border is reported by at least one. NMS removes the second.
SHARED_BORDER = 16
BOXES_PER_DETECTION = 64  # That a tile passes on to NMS. All the boxes of all tiles would take gigabytes.
TILE_SIDE = 1536


@dataclass(frozen=True)
class Tile:
    box: tuple[int, int, int, int]  # xyxy, in pixels of the input
    core: tuple[float, float, float, float]  # It answers for the objects whose centres lie here, and sees them whole.

    def cut(self, images: Tensor) -> Tensor:
        left, top, right, bottom = self.box
        return images[:, top:bottom, left:right]

    def to_input(self, found: tuple[Tensor, Tensor], size: tuple[int, int], most: int) -> tuple[Tensor, Tensor]:
        """Moves the `most` best boxes from fractions of the tile to the input's. Outside the core, scores become 0."""
        boxes, scores = found
        box, core = boxes.new_tensor(self.box), boxes.new_tensor(self.core)
        pixels = boxes * (box[2:] - box[:2]).repeat(2) + box[:2].repeat(2)
        centres = (pixels[..., :2] + pixels[..., 2:]) / 2
        is_own = torch.all((core[:2] <= centres) & (centres <= core[2:]), dim=-1, keepdim=True)
        boxes, scores = pixels / boxes.new_tensor(size * 2), scores * is_own
        best = scores.amax(dim=2, keepdim=True).topk(min(most, boxes.shape[1]), dim=1).indices
        return boxes.gather(1, best.expand(-1, -1, 4)), scores.gather(1, best.expand(-1, -1, scores.shape[2]))


def largest_tile(window: tuple[int, int]) -> tuple[int, int]:
    """Tiles overlap by a window, so they must be at least two windows long."""
    return max(TILE_SIDE, 2 * window[0]), max(TILE_SIDE, 2 * window[1])


def lay_tiles(size: tuple[int, int], tile: tuple[int, int], overlap: tuple[int, int]) -> list[Tile]:
    """Covers an input with the fewest tiles that overlap by at least so much. Each argument is a width and a height."""
    columns, rows = map(_spans, size, tile, overlap)
    return [Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y, x in product(rows, columns)]


def _spans(length: int, tile: int, overlap: int) -> list[tuple[int, int, float, float]]:
    """Along one axis: where each tile starts and ends, and where its core does."""
    gaps = ceil((length - tile) / (tile - min(overlap, tile // 2)))
    starts = [n * (length - tile) // max(gaps, 1) for n in range(gaps + 1)]
    borders = [-inf, *((first + tile + second) / 2 for first, second in pairwise(starts)), inf]
    cores = zip(starts, pairwise(borders), strict=True)
    return [(start, start + tile, low - SHARED_BORDER, high + SHARED_BORDER) for start, (low, high) in cores]
