"""The geometry of augmentation: which part of the plane a sample shows.

Zooming, cropping and jittering all come down to one window, which may reach outside the image. It is chosen from
the boxes alone, so no pixel is touched until the visible part is resized, once.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol, runtime_checkable

import numpy as np
from annotated_types import Ge, Interval

from detector.boxes import centres, iou
from detector.errors import DetectorError
from detector.ranges import Fraction, Positive, PositiveInt


class Window(NamedTuple):
    box: np.ndarray  # (4,) xyxy, in the image's pixels
    keep: np.ndarray  # (G,): the objects that stay, if any of them is visible


@runtime_checkable
class WindowSampler(Protocol):
    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        """Draws a window. `size` is the image's width and height; `boxes` is (G, 4) xyxy pixels."""


@dataclass(frozen=True)
class SSDWindow:
    """SSD's sampling (Liu et al. 2016, sections 2.2 and 3.6): it may zoom out, and then it may crop.

    One of `min_ious` is drawn, and some box must have that IoU with the crop; None stands for no crop. Each side of a
    crop is at least `min_side` of the canvas, and its aspect ratio is at most `max_aspect`.
    """

    zoom_out_probability: Fraction
    max_zoom_out: Annotated[float, Ge(1)]
    min_ious: tuple[Fraction | None, ...]
    min_side: Fraction
    max_aspect: Annotated[float, Ge(1)]
    tries: PositiveInt

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        corner, canvas = np.zeros(2), size
        if rng.random() < self.zoom_out_probability:
            canvas = size * rng.uniform(1, self.max_zoom_out)
            corner = (size - canvas) * rng.random(2)

        draws = rng.random((self.tries, 4))
        sides = canvas * (self.min_side + (1 - self.min_side) * draws[:, :2])
        starts = corner + (canvas - sides) * draws[:, 2:]
        crops = np.concatenate([starts, starts + sides], axis=1)
        box_centres = centres(boxes)
        inside = np.all((crops[:, None, :2] < box_centres) & (box_centres < crops[:, None, 2:]), axis=2)  # (tries, G)
        allowed = sides.max(axis=1) <= self.max_aspect * sides.min(axis=1)
        best_iou = np.ones(self.tries)  # With no boxes, any crop will do.
        if len(boxes):
            allowed &= inside.any(axis=1)
            best_iou = iou(crops[:, None], boxes).max(axis=1)

        # As in Caffe, the choice is among the conditions that some try met.
        reached = best_iou.max(where=allowed, initial=-1)
        options = [min_iou for min_iou in self.min_ious if min_iou is None or min_iou <= reached] or [None]
        min_iou = options[rng.integers(len(options))]
        if min_iou is None:
            return Window(np.concatenate([corner, corner + canvas]), np.ones(len(boxes), bool))
        first = (allowed & (best_iou >= min_iou)).argmax()
        return Window(crops[first], inside[first])


@dataclass(frozen=True)
class EdgeJitterWindow:
    """Moves each edge in or out by up to `jitter` of the image's side, as yolov2.pytorch does."""

    jitter: Annotated[float, Interval(ge=0, le=0.5)]  # With more, opposite edges could cross.

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        edges = np.array([0, 0, 1, 1]) + rng.uniform(-self.jitter, self.jitter, 4)
        return Window(edges * np.tile(size, 2), np.ones(len(boxes), bool))


@dataclass(frozen=True)
class DarknetWindow:
    """Jitters the image's aspect ratio, zooms it and places it anywhere on a square canvas, as Darknet does."""

    jitter: Annotated[float, Interval(ge=0, lt=1)]
    min_zoom: Positive
    max_zoom: Positive

    def __post_init__(self) -> None:
        if self.min_zoom > self.max_zoom:
            raise DetectorError(f"augment.window.min_zoom ({self.min_zoom}) is above max_zoom ({self.max_zoom}).")

    def __call__(self, size: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        shape = size * (1 + rng.uniform(-self.jitter, self.jitter, 2))
        fraction_of_canvas = rng.uniform(self.min_zoom, self.max_zoom) * shape / shape.max()
        canvas = size / fraction_of_canvas
        corner = (size - canvas) * rng.random(2)
        return Window(np.concatenate([corner, corner + canvas]), np.ones(len(boxes), bool))
