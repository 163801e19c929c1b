"""A split's images, drawn with their detections or their true boxes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detector.boxes import area, centres, sizes
from detector.datasets.index import DatasetIndex
from detector.drawing import draw_boxes, tile, titled
from detector.images import ImageError, read_image
from detector.structures import Detections

SHOWN_SCORE = 0.3
CLOSE_UP_SIDE = 240
MIN_SIDE, MAX_SIDE, LEGIBLE_OBJECT = 400, 800, 20  # In pixels of a drawing.


def draw_truth(index: DatasetIndex, image: int) -> np.ndarray:
    rows = index.rows(image)
    names = [*index.classes, *(f"({name})" for name in index.classes)]  # Difficult and crowd ones, in brackets.
    labels = index.labels[rows] + len(index.classes) * index.ignored[rows]
    return draw_boxes(_read(index, image), index.boxes[rows], labels, names, longest_side=_side(index))


def draw_detections(index: DatasetIndex, image: int, found: Detections, threshold: float) -> np.ndarray:
    own = found.select(np.flatnonzero((found.images == image) & (found.scores >= threshold)))
    return draw_boxes(_read(index, image), own.boxes, own.labels, index.classes, own.scores, longest_side=_side(index))


def draw_close_up(index: DatasetIndex, found: Detections) -> list[np.ndarray]:
    """The surroundings of one detection, twice: with the true boxes there, and with the detection."""
    image, rows = _read(index, found.images[0]), index.rows(found.images[0])
    side = max(2.5 * sizes(found.boxes).max(), 2 * LEGIBLE_OBJECT)
    corner = centres(found.boxes[0]) - side / 2
    scale = CLOSE_UP_SIDE / side
    transform = np.c_[scale * np.eye(2), -scale * corner]
    view = cv2.warpAffine(image, transform, (CLOSE_UP_SIDE,) * 2, borderValue=(128,) * 3)
    truths, detected = ((boxes - np.tile(corner, 2)) * scale for boxes in (index.boxes[rows], found.boxes))
    inside = area(truths.clip(0, CLOSE_UP_SIDE)) > area(truths) / 4
    return [
        draw_boxes(view, truths[inside], index.labels[rows][inside], index.classes),
        draw_boxes(view, detected, found.labels, index.classes, found.scores),
    ]


def prediction_sheet(index: DatasetIndex, found: Detections, threshold: float = SHOWN_SCORE) -> np.ndarray:
    """A few images, each with its true boxes beside its detections."""
    drawings: list[np.ndarray] = []
    for image in spread(len(index), 8):
        try:
            pair = [draw_truth(index, image), draw_detections(index, image, found, threshold)]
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


def _read(index: DatasetIndex, image: int) -> np.ndarray:
    return read_image(index.paths[image], index.orientations[image])
