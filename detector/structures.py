"""What passes between the packages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, device


class Targets(NamedTuple):
    """The true boxes of B images, each padded with zeros to G."""

    boxes: Tensor  # (B, G, 4) xyxy, fractions of the input
    labels: Tensor  # (B, G), counting from 0
    mask: Tensor  # (B, G), false on padding


class Batch(NamedTuple):
    images: Tensor  # (B, H, W, 3) RGB uint8
    targets: Targets

    def to(self, device: device) -> Batch:
        images, *targets = (part.to(device, non_blocking=True) for part in self.tensors())
        return Batch(images, Targets(*targets))

    def tensors(self) -> tuple[Tensor, ...]:
        return (self.images, *self.targets)


class Loss(NamedTuple):
    """Named sums over a batch, and the count to divide them by.

    The division is left to the caller, because the whole batch may be spread over several passes or GPUs.
    """

    sums: dict[str, Tensor]
    normalizer: Tensor


class Detections(NamedTuple):
    """N detections in any number of images."""

    images: np.ndarray  # (N,), the position of each one's image in its batch or data set
    boxes: np.ndarray  # (N, 4) xyxy
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,)

    def select(self, rows: np.ndarray) -> Detections:
        return Detections(*(column[rows] for column in self))

    @staticmethod
    def concatenate(parts: Sequence[Detections]) -> Detections:
        if not parts:
            return Detections(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))
        return Detections(*map(np.concatenate, zip(*parts, strict=True)))
