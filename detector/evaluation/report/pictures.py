"""A split's images, drawn with their detections or their true boxes."""

from collections.abc import Sequence

import numpy as np

from detector.data.index import DatasetIndex
from detector.drawing import draw_boxes, tile
from detector.images import ImageError, read_image
from detector.structures import Detections

SHOWN_SCORE = 0.3
SIDE = 400


def draw_truth(index: DatasetIndex, image: int) -> np.ndarray:
    rows = index.rows(image)
    names = [*index.classes, *(f"({name})" for name in index.classes)]  # Difficult and crowd ones, in brackets.
    labels = index.labels[rows] + len(index.classes) * index.ignored[rows]
    return draw_boxes(_read(index, image), index.boxes[rows], labels, names, longest_side=SIDE)


def draw_detections(index: DatasetIndex, image: int, found: Detections, threshold: float) -> np.ndarray:
    own = found.select(np.flatnonzero((found.images == image) & (found.scores >= threshold)))
    return draw_boxes(_read(index, image), own.boxes, own.labels, index.classes, own.scores, longest_side=SIDE)


def prediction_sheet(index: DatasetIndex, found: Detections) -> np.ndarray:
    drawings = []
    for image in spread(len(index)):
        try:
            drawings.append(draw_detections(index, image, found, SHOWN_SCORE))
        except ImageError:  # The file has gone bad since the run began.
            drawings.append(np.full((SIDE, SIDE, 3), 128, np.uint8))
    return tile(drawings)


def spread(images: int, count: int = 12) -> Sequence[int]:
    """A few image numbers from all through a split."""
    return np.unique(np.linspace(0, images - 1, count).astype(int)).tolist()


def _read(index: DatasetIndex, image: int) -> np.ndarray:
    return read_image(index.paths[image], index.orientations[image])
