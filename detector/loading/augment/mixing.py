"""Several images in one sample, against overfitting in long runs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from detector.errors import DetectorError
from detector.ranges import Fraction

STOP_MIXING_AT = 0.85  # A fraction of the run, which then ends on single images like those it is tested on.

# Paints an image into an (H, W, 3) array, a new one at each call. Returns its boxes (G, 4), as fractions, and labels.
Paint = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Mixing:
    """Makes a fraction of the samples mosaics, of four images at half size, and another mixups, of two blended."""

    mosaic: Fraction
    mixup: Fraction

    def __post_init__(self) -> None:
        if min(self.mosaic, self.mixup) < 0 or self.mosaic + self.mixup > 1:
            raise DetectorError(
                f"loader.mosaic, loader.mixup and their sum must be from 0 to 1, unlike {self.mosaic} and {self.mixup}."
            )

    def __call__(
        self, paint: Paint, out: np.ndarray, progress: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        draw = rng.random()
        if progress >= STOP_MIXING_AT or draw >= self.mosaic + self.mixup:
            return paint(out)
        boxes, labels = zip(*(_mosaic if draw < self.mosaic else _mixup)(paint, out), strict=True)
        return np.concatenate(boxes), np.concatenate(labels)


def _mosaic(paint: Paint, out: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    height, width, _ = out.shape
    half_height, half_width = -(-height // 2), -(-width // 2)
    painted = []
    for left, top in product((0, width - half_width), (0, height - half_height)):
        boxes, labels = paint(out[top : top + half_height, left : left + half_width])
        pixels = boxes * ((half_width, half_height) * 2) + (left, top) * 2
        painted.append((pixels / ((width, height) * 2), labels))
    return painted


def _mixup(paint: Paint, out: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    other = np.empty_like(out)
    painted = [paint(out), paint(other)]
    cv2.addWeighted(out, 0.5, other, 0.5, 0, dst=out)
    return painted
