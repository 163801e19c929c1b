"""Geometry of continuous xyxy boxes, for tensors and arrays alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy import ndarray

if TYPE_CHECKING:
    from torch import Tensor

Boxes = TypeVar("Boxes", "Tensor", "ndarray")


def sizes(boxes: Boxes) -> Boxes:
    """Returns the width and height (..., 2) of boxes (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Boxes) -> Boxes:
    """Returns the x and y (..., 2) of the centres of boxes (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: Boxes) -> Boxes:
    """Returns the areas (...) of boxes (..., 4)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Boxes, b: Boxes) -> Boxes:
    """Returns the area that boxes have in common. They broadcast as in `iou`."""
    return _shared_length(a, b, axis=0) * _shared_length(a, b, axis=1)


def iou(a: Boxes, b: Boxes) -> Boxes:
    """Returns the intersection over union of boxes that broadcast: (G, 1, 4) with (P, 4) gives (G, P)."""
    shared = intersection(a, b)
    union = area(a) + (area(b) + 1e-30) - shared  # The tiny term gives two empty boxes an IoU of 0.
    return shared / union


def shape_iou(a: ndarray, b: ndarray) -> ndarray:
    """Returns the IoU (N, K) of widths and heights (N, 2) and (K, 2), as if all the boxes had one centre."""
    a, b = (np.pad(shapes, ((0, 0), (2, 0))) for shapes in (a, b))
    return iou(a[:, None], b)


def _shared_length(a: Boxes, b: Boxes, axis: int) -> Boxes:
    length = a[..., axis + 2].clip(max=b[..., axis + 2])
    length -= a[..., axis].clip(min=b[..., axis])  # In place, which saves a quarter of matching's peak memory.
    return length.clip(min=0)
