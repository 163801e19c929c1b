"""Geometry of continuous xyxy boxes, for tensors and arrays alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy import ndarray

if TYPE_CHECKING:
    from torch import Tensor

Boxes = TypeVar("Boxes", "Tensor", "ndarray")


def sizes(boxes: Boxes) -> Boxes:
    """(..., 4) -> (..., 2) width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Boxes) -> Boxes:
    """(..., 4) -> (..., 2) x and y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: Boxes) -> Boxes:
    """(..., 4) -> (...)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(a: Boxes, b: Boxes) -> Boxes:
    """Intersection over union of boxes that broadcast: (G, 1, 4) with (P, 4) gives (G, P).

    Works in place on its temporaries, which are large when matching, so it takes no gradient.
    """
    intersection = _shared_length(a, b, 0)
    intersection *= _shared_length(a, b, 1)
    union = area(a) + (area(b) + 1e-30)  # So that two empty boxes have IoU 0; too small to move any other.
    union -= intersection
    intersection /= union
    return intersection


def shape_iou(a: ndarray, b: ndarray) -> ndarray:
    """(N, 2) and (K, 2) widths and heights -> (N, K): the IoU of boxes of those shapes with one centre."""
    a, b = (np.pad(shapes, ((0, 0), (2, 0))) for shapes in (a, b))
    return iou(a[:, None], b)


def _shared_length(a: Boxes, b: Boxes, axis: int) -> Boxes:
    length = a[..., axis + 2].clip(max=b[..., axis + 2])
    length -= a[..., axis].clip(min=b[..., axis])
    return length.clip(min=0)
