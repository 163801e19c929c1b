"""From an image and its boxes to one training sample."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import albumentations as A
import cv2
import numpy as np
from annotated_types import Interval

from detector.boxes import area, intersection, sizes
from detector.loading.augment.windows import Window, WindowSampler
from detector.preprocessing import average_blocks
from detector.ranges import Fraction

Level = Annotated[int, Interval(ge=0, le=255)]
Reader = Callable[[float], tuple[np.ndarray, int]]  # Gives an image, shrunk up to so many times, and the factor used.
MIN_SIDE = 0.001  # As in Darknet, a box that is cut down to less than this fraction of the input is dropped.
MIN_SHOWN = 0.3  # Of its area, for a box that a region cuts.


@dataclass
class Augmentation:
    """Chooses a window, resizes what it shows once, flips it, changes its colours, and runs any further transforms.

    window: None takes the whole image, or the whole region.
    fill: the RGB colour of whatever part of the window lies outside the image.
    colors: albumentations transforms that move nothing. They see the image's pixels but not the fill.
    transforms: any albumentations transforms. They see the finished sample and its boxes.
    """

    window: WindowSampler | None
    fill: tuple[Level, Level, Level]
    flip_probability: Fraction
    colors: Sequence[A.ImageOnlyTransform]
    transforms: Sequence[A.BasicTransform]

    def __post_init__(self) -> None:
        boxes = A.BboxParams("albumentations", ["rows"], clip=True)
        self._composed = A.Compose(list(self.transforms), boxes) if self.transforms else None

    def __call__(
        self,
        read: Reader,
        image_size: np.ndarray,
        boxes: np.ndarray,
        rng: np.random.Generator,
        out: np.ndarray,
        region: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Paints the sample into `out` (H, W, 3). `boxes` is (G, 4) xyxy, in pixels of the image.

        With a `region`, also xyxy, only that part of the image is used.
        Returns the boxes left in it, as xyxy fractions, and which rows of `boxes` they came from.
        """
        size = out.shape[1::-1]
        window, keep = self._choose_window(np.pad(image_size, (2, 0)) if region is None else region, boxes, rng)
        image, reduction = read((sizes(window) / size).min())
        x, y = (
            _AxisMapping(window[axis] / reduction, window[axis + 2] / reduction, image.shape[1 - axis], size[axis])
            for axis in (0, 1)
        )
        patch = cv2.resize(average_blocks(image[y.source, x.source], (x.length, y.length)), (x.length, y.length))
        boxes = boxes / reduction
        boxes[:, 0::2], boxes[:, 1::2] = x.to_output(boxes[:, 0::2]), y.to_output(boxes[:, 1::2])
        left, top = x.start, y.start
        if rng.random() < self.flip_probability:
            patch, left = cv2.flip(patch, 1), x.size - left - x.length
            boxes[:, 0::2] = 1 - boxes[:, 2::-2]

        # Left to itself, albumentations would repeat one random stream in every worker.
        state = rng, random.Random(rng.bytes(8))
        for transform in self.colors:
            transform.set_random_state(*state)
            patch = transform(image=patch)["image"]
        if patch.shape != out.shape:
            out[0] = self.fill
            out[1:] = out[0]  # Whole rows copy ten times as fast as pixels do.
        out[top : top + y.length, left : left + x.length] = patch

        rows = np.flatnonzero(keep & (sizes(boxes).min(axis=1) > MIN_SIDE))
        if self._composed is None:
            return boxes[rows], rows
        self._composed.set_random_state(*state)
        sample = self._composed(image=out, bboxes=boxes[rows], rows=rows)
        out[:] = cv2.resize(sample["image"], size)
        return np.reshape(sample["bboxes"], (-1, 4)), np.array(sample["rows"], np.int64)

    def _choose_window(self, region: np.ndarray, boxes: np.ndarray, rng: np.random.Generator) -> Window:
        """The sampler takes the region for the image."""
        keep = intersection(boxes, region) >= MIN_SHOWN * area(boxes)
        if self.window is None:
            return Window(region, keep)
        corner = np.tile(region[:2], 2)
        window = self.window(sizes(region), boxes[keep] - corner, rng)
        keep[keep] = window.keep
        return Window(window.box + corner, keep)


class _AxisMapping:
    """Says, along one axis, which pixels of an image a window shows and where in the output they go.

    The window runs from `low` to `high`, the image is `extent` pixels long, and the output is `size` pixels long.
    """

    def __init__(self, low: float, high: float, extent: int, size: int) -> None:
        first = min(max(round(low), 0), extent - 1)
        last = max(min(round(high), extent), first + 1)
        scale = size / (high - low)
        self.source = slice(first, last)
        self.start = min(max(round((first - low) * scale), 0), size - 1) if low < 0 else 0
        stop = min(round((last - low) * scale), size) if high > extent else size
        self.length = max(stop - self.start, 1)
        self.size = size

    def to_output(self, coordinates: np.ndarray) -> np.ndarray:
        """Converts pixels of the image to fractions of the output, clipped to what is visible."""
        first, last = self.source.start, self.source.stop
        fractions = (coordinates.clip(first, last) - first) / (last - first)
        return (self.start + fractions * self.length) / self.size
