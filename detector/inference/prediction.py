"""What a predictor finds in one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from detector.drawing import draw_boxes
from detector.images import ImageSource, PixelRange, as_image


class Detection(NamedTuple):
    box: np.ndarray  # (4,) xyxy
    score: float
    label: int
    name: str


@dataclass(frozen=True, eq=False)
class Prediction:
    """The objects in one image, best first. It counts, iterates over and indexes them as a list would."""

    boxes: np.ndarray  # (N, 4) xyxy, in pixels of the image as displayed
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,), positions in the predictor's classes
    names: list[str]
    file: Path | None = None  # The image or video, if it was given as a path.
    frame: int | None = None  # Its number in a video, from 0.
    scale: str | None = None  # How the image was resized: "image" or "pixels", as model.scale names them.
    pixel_range: PixelRange | None = field(default=None, repr=False)  # The model's, for drawing deep images.

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Detection]:
        return map(Detection, self.boxes, self.scores.tolist(), self.labels.tolist(), self.names)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Prediction": ...
    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        """An integer gives one object. A slice, a mask or a list of positions gives a Prediction of those."""
        rows = np.arange(len(self))[index]
        if rows.ndim == 0:
            return Detection(self.boxes[rows], float(self.scores[rows]), int(self.labels[rows]), self.names[rows])
        names = [self.names[row] for row in rows]
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows], names=names)

    def draw(self, image: ImageSource) -> np.ndarray:
        """The image with these boxes on it, as RGB."""
        names = dict(zip(self.labels.tolist(), self.names, strict=True))
        return draw_boxes(as_image(image, self.pixel_range), self.boxes, self.labels, names, self.scores)
