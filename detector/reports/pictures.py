"""A split's images, drawn with their detections or their true boxes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.boxes import area, centres, sizes
from detector.datasets.index import DatasetIndex
from detector.drawing import draw_boxes, tile, titled
from detector.images import ImageError, PixelRange, read_image
from detector.structures import Detections

SHOWN_SCORE = 0.3
CLOSE_UP_SIDE, CLOSE_UP_VIEW = 240, 1.5  # In pixels, and in lengths of the object.
MIN_SIDE, MAX_SIDE, LEGIBLE_OBJECT = 400, 800, 20  # In pixels of a drawing.


def draw_truth(index: DatasetIndex, image: int, pixel_range: PixelRange | None = None) -> np.ndarray:
    rows = index.rows(image)
    names = [*index.classes, *(f"({name})" for name in index.classes)]  # Difficult and crowd ones, in brackets.
    labels = index.labels[rows] + len(index.classes) * index.ignored[rows]
    return draw_boxes(_read(index, image, pixel_range), index.boxes[rows], labels, names, longest_side=_side(index))


def draw_detections(
    index: DatasetIndex, image: int, found: Detections, threshold: float, pixel_range: PixelRange | None = None
) -> np.ndarray:
    own = found.select(np.flatnonzero((found.images == image) & (found.scores >= threshold)))
    pixels = _read(index, image, pixel_range)
    return draw_boxes(pixels, own.boxes, own.labels, index.classes, own.scores, longest_side=_side(index))


def draw_pair(
    index: DatasetIndex, image: int, found: Detections, threshold: float, pixel_range: PixelRange | None
) -> list[np.ndarray]:
    return [draw_truth(index, image, pixel_range), draw_detections(index, image, found, threshold, pixel_range)]


def draw_close_up(
    index: DatasetIndex, found: Detections, label_row: int | None = None, pixel_range: PixelRange | None = None
) -> list[np.ndarray]:
    """A crop around one detection and the label that it disputes, twice: with the labels there, and with it."""
    image, rows = _read(index, found.images[0], pixel_range), index.rows(found.images[0])
    both = np.concatenate([found.boxes, index.boxes[[] if label_row is None else [label_row]]])
    bounds, whole = np.r_[both[:, :2].min(axis=0), both[:, 2:].max(axis=0)], np.array(image.shape[1::-1])
    wh = np.minimum(max(round(CLOSE_UP_VIEW * sizes(bounds).max()), 2 * LEGIBLE_OBJECT), whole)
    left, top = corner = (centres(bounds) - wh / 2).clip(0, whole - wh).astype(int)
    view = image[top : top + wh[1], left : left + wh[0]]
    truths, detected = (boxes - np.tile(corner, 2) for boxes in (index.boxes[rows], found.boxes))
    inside = area(truths.clip(0, np.tile(wh, 2))) > area(truths) / 4
    return [
        draw_boxes(view, truths[inside], index.labels[rows][inside], index.classes, longest_side=CLOSE_UP_SIDE),
        draw_boxes(view, detected, found.labels, index.classes, found.scores, longest_side=CLOSE_UP_SIDE),
    ]


def prediction_sheet(
    index: DatasetIndex, found: Detections, threshold: float = SHOWN_SCORE, pixel_range: PixelRange | None = None
) -> np.ndarray:
    """A few images, each with its true boxes beside its detections."""
    drawings: list[np.ndarray] = []
    for image in spread(len(index), 8):
        try:
            pair = draw_pair(index, image, found, threshold, pixel_range)
        except ImageError:  # The file has gone bad since the run began.
            pair = [np.full((MIN_SIDE, MIN_SIDE, 3), 128, np.uint8)] * 2
        drawings += map(titled, pair, [f"Truth: {Path(index.paths[image]).name}", f"Detections over {threshold:.2f}"])
    return tile(drawings, columns=4 if _side(index) < 600 else 2)


def spread(images: int, count: int = 12) -> Sequence[int]:
    """A few image numbers from all through a split."""
    return np.unique(np.linspace(0, images - 1, count).astype(int)).tolist()


def _side(index: DatasetIndex) -> int:
    """The longest side at which a typical object of the split is legible."""
    rows = slice(None, None, len(index.boxes) // 1000 + 1)
    fractions = np.sqrt(area(index.boxes[rows])) / index.image_sizes[index.box_images[rows]].max(axis=1).clip(min=1)
    typical = float(np.median(fractions)) if len(fractions) else 1
    sides = np.sort(index.image_sizes[:1000].clip(min=1))
    least = MIN_SIDE * np.sqrt(np.median(sides[:, 1] / sides[:, 0]))  # A wide frame gets as many pixels as a square.
    return int(min(max(LEGIBLE_OBJECT / max(typical, 1e-6), least), MAX_SIDE))


def _read(index: DatasetIndex, image: int, pixel_range: PixelRange | None) -> np.ndarray:
    return read_image(index.paths[image], index.orientations[image], pixel_range)
