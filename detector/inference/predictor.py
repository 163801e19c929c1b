"""A trained model as a function from images to named boxes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple, overload

import numpy as np
import torch

from detector.drawing import draw_boxes
from detector.images import ImageSource, as_image
from detector.inference.backends import TorchBackend
from detector.models.detector import Detector
from detector.runtime.devices import Precision, choose_device
from detector.runtime.parallel import map_ahead


class Prediction(NamedTuple):
    """What was found in one image, best first."""

    boxes: np.ndarray  # (N, 4) xyxy, in pixels of the image as displayed
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,), positions in the predictor's classes
    names: list[str]

    def draw(self, image: ImageSource) -> np.ndarray:
        """The image with these boxes on it, as RGB."""
        names = dict(zip(self.labels.tolist(), self.names, strict=True))
        return draw_boxes(as_image(image), self.boxes, self.labels, names, self.scores)


class Prepared(NamedTuple):
    pixels: np.ndarray  # As the back end takes them.
    image_size: tuple[int, ...]  # The width and height that the image had.
    original: ImageSource


class Predictor:
    def __init__(
        self, model: Detector, device: str = "auto", batch_size: int | None = None, precision: Precision = "auto"
    ) -> None:
        self.model = model.place(choose_device(device)).eval()
        self.classes = model.classes
        self._backend = TorchBackend(self.model, batch_size, precision)
        self.batch_size = self._backend.batch_size

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    @overload
    def __call__(self, images: list[ImageSource] | tuple[ImageSource, ...]) -> list[Prediction]: ...
    def __call__(self, images):  # type: ignore[no-untyped-def]
        """A path, a PIL image or an RGB array gives a Prediction; a list of them gives a list."""
        if isinstance(images, list | tuple):
            return list(self.stream(images))
        return next(self.predict_batch([self.prepare(images)]))

    def stream(self, images: Iterable[ImageSource]) -> Iterator[Prediction]:
        """Any number of images, read ahead and batched, in flat memory."""
        for batch in batched(map_ahead(self.prepare, images), self.batch_size):
            yield from self.predict_batch(batch)

    def predict_batch(self, batch: Sequence[Prepared]) -> Iterator[Prediction]:
        inputs, image_sizes, originals = zip(*batch, strict=True)
        found = self._backend(
            torch.from_numpy(np.stack(inputs)), np.stack(image_sizes), lambda row: as_image(originals[row])
        )
        for number in range(len(batch)):
            _, boxes, scores, labels = found.select(found.images == number)
            yield Prediction(boxes, scores, labels, [self.classes[label] for label in labels])

    def prepare(self, source: ImageSource) -> Prepared:
        image = as_image(source)
        return Prepared(self._backend.prepare(image), image.shape[1::-1], source)
