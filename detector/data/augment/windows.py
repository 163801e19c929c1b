"""The geometry of augmentation: which part of the plane a sample shows.

Zooming, cropping and jittering all come down to one window, which may reach outside the picture. It is chosen from
the boxes alone, so no pixel is touched until the visible part is resized, once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from detector.boxes import centres, iou


class Window(NamedTuple):
    box: np.ndarray  # (4,) xyxy, in the picture's pixels
    keep: np.ndarray  # (G,): the objects that stay, if any of them is visible


class WindowSampler(Protocol):
    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        """`size` is the picture's width and height; `boxes` is (G, 4) xyxy pixels."""


@dataclass(frozen=True)
class SSDWindow:
    """Half the time zoom out; then keep the whole, or crop so that some box keeps a chosen IoU with the crop."""

    zoom_out_probability: float = 0.5
    max_zoom_out: float = 4.0
    min_ious: Sequence[float | None] = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)  # None keeps the whole.
    min_side: float = 0.3
    max_aspect: float = 2.0
    tries: int = 50

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        corner, canvas = np.zeros(2), size
        if rng.random() < self.zoom_out_probability:
            canvas = size * rng.uniform(1, self.max_zoom_out)
            corner = (size - canvas) * rng.random(2)

        draws = rng.random((self.tries, 4))
        sides = canvas * (self.min_side + (1 - self.min_side) * draws[:, :2])
        starts = corner + (canvas - sides) * draws[:, 2:]
        crops = np.concatenate([starts, starts + sides], axis=1)
        middle = centres(boxes)
        inside = np.all((crops[:, None, :2] < middle) & (middle < crops[:, None, 2:]), axis=2)  # (tries, G)
        allowed = sides.max(axis=1) <= self.max_aspect * sides.min(axis=1)
        best_iou = np.ones(self.tries)  # With no boxes, any crop will do.
        if len(boxes):
            allowed &= inside.any(axis=1)
            best_iou = iou(crops[:, None], boxes).max(axis=1)

        # As in Caffe, the choice is among the conditions that some try met.
        reached = best_iou.max(where=allowed, initial=-1)
        options = [least for least in self.min_ious if least is None or least <= reached] or [None]
        least = options[rng.integers(len(options))]
        if least is None:
            return Window(np.concatenate([corner, corner + canvas]), np.ones(len(boxes), bool))
        first = (allowed & (best_iou >= least)).argmax()
        return Window(crops[first], inside[first])


@dataclass(frozen=True)
class EdgeJitterWindow:
    """yolov2.pytorch's: each edge moves in or out by up to `jitter` of the picture."""

    jitter: float = 0.3

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        edges = np.array([0, 0, 1, 1]) + rng.uniform(-self.jitter, self.jitter, 4)
        return Window(edges * np.tile(size, 2), np.ones(len(boxes), bool))


@dataclass(frozen=True)
class DarknetWindow:
    """Darknet's: the picture, its aspect jittered, is zoomed and dropped anywhere on a square canvas."""

    jitter: float = 0.3
    min_zoom: float = 0.25
    max_zoom: float = 2.0

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        shape = size * (1 + rng.uniform(-self.jitter, self.jitter, 2))
        share_of_canvas = rng.uniform(self.min_zoom, self.max_zoom) * shape / shape.max()
        canvas = size / share_of_canvas
        corner = (size - canvas) * rng.random(2)
        return Window(np.concatenate([corner, corner + canvas]), np.ones(len(boxes), bool))
