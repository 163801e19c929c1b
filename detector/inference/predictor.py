"""A trained model as a function from images to named boxes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from os import PathLike
from typing import NamedTuple, overload

import numpy as np
import torch

from detector.errors import DetectorError
from detector.images import ImageSource, as_image
from detector.inference.backends import Backend, TorchBackend
from detector.inference.exported import OnnxBackend
from detector.inference.inputs import Input, Origin, inputs_of, single_image
from detector.inference.live import feed_of
from detector.inference.prediction import Prediction
from detector.inference.reporting import Reporting
from detector.models.detector import Detector
from detector.runtime.devices import Precision, choose_device
from detector.runtime.parallel import map_ahead


class Prepared(NamedTuple):
    pixels: np.ndarray  # As the back end takes them.
    image_size: tuple[int, ...]  # The width and height that the image had.
    original: ImageSource  # To read again, if it must be looked at more closely.


class Predictor:
    def __init__(
        self,
        model: Detector | OnnxBackend,
        device: str = "auto",
        batch_size: int | None = None,
        precision: Precision = "auto",
        reporting: Reporting | None = None,
    ) -> None:
        """With no `reporting`, it gives all that the model's own postprocessing keeps."""
        self._backend: Backend
        if isinstance(model, Detector):
            self.model = model.place(choose_device(device)).eval()
            self._backend = TorchBackend(self.model, batch_size, precision)
        else:
            self._backend = model
        if reporting:  # NMS need not look at what will not be reported.
            model.postprocessing = replace(model.postprocessing, score_threshold=min(reporting.thresholds))
        self.classes, self.pixel_range, self._reporting = model.classes, self._backend.pixel_range, reporting
        self.batch_size = self._backend.batch_size

    @overload
    def __call__(self, images: ImageSource) -> Prediction: ...
    @overload
    def __call__(self, images: list[ImageSource] | tuple[ImageSource, ...]) -> list[Prediction]: ...
    def __call__(self, images):  # type: ignore[no-untyped-def]
        """A path, a PIL image, an RGB array or a file's bytes gives a Prediction; a list of them gives a list."""
        if isinstance(images, list | tuple):
            return list(self._predict(map_ahead(self._prepare_input, map(single_image, images))))
        return next(self._predict([self._prepare_input(single_image(images))]))

    def stream(
        self, source: ImageSource | PathLike[str] | int | Iterable[ImageSource], stride: int = 1
    ) -> Iterator[Prediction]:
        """A Prediction for each image or frame of a video, a folder, a glob, or an iterable of images and videos.

        They are read ahead and batched, in flat memory. The frames of a camera's number or a stream's URL are
        answered one by one as they come. Of a video, one frame in `stride` is used.
        """
        if not isinstance(stride, int | np.integer) or stride < 1:
            raise DetectorError(f"stride must be a whole number of 1 or more, not {stride!r}.")
        inputs = inputs_of(source, int(stride))
        if feed_of(source):
            return (found for input in inputs for found in self._predict([self._prepare_input(input)]))
        return self._predict(map_ahead(self._prepare_input, inputs))

    def _prepare_input(self, input: Input) -> tuple[Prepared, Origin] | None:
        with input.reading():
            return self.prepare(input.image), input.origin
        return None

    def _predict(self, entries: Iterable[tuple[Prepared, Origin] | None]) -> Iterator[Prediction]:
        for batch in batched(filter(None, entries), self.batch_size):
            prepared, origins = zip(*batch, strict=True)
            for found, origin in zip(self.predict_batch(prepared), origins, strict=True):
                yield replace(found, file=origin.file, frame=origin.frame)

    def predict_batch(self, batch: Sequence[Prepared]) -> Iterator[Prediction]:
        inputs, image_sizes, originals = zip(*batch, strict=True)
        pixels = torch.from_numpy(np.stack(inputs))
        found = self._backend(pixels, np.stack(image_sizes), lambda row: self.read(originals[row]))
        for number, scale in enumerate(self._backend.sizings):
            own = found.select(found.images == number)
            _, boxes, scores, labels = self._reporting(own) if self._reporting else own
            names = [self.classes[label] for label in labels]
            yield Prediction(boxes, scores, labels, names, scale=scale, pixel_range=self.pixel_range)

    def read(self, source: ImageSource) -> np.ndarray:
        """An image as upright 8-bit RGB, with the brightness that the model knows deeper images by."""
        return as_image(source, self.pixel_range)

    def prepare(self, source: ImageSource) -> Prepared:
        image = self.read(source)
        return Prepared(self._backend.prepare(image), image.shape[1::-1], source)
