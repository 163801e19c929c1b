"""What turns a batch of images into detections: a model in torch here, and its exported graph in exported.py."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from detector.images import PixelRange
from detector.inference.frozen import can_freeze, freeze
from detector.inference.nms import select_detections
from detector.inference.scale_trial import is_scan
from detector.models.detector import Detector, Postprocessing
from detector.models.scale import Sizing
from detector.preprocessing import Preprocessing
from detector.runtime.devices import Precision, autocast, choose_precision
from detector.structures import Detections

log = logging.getLogger(__name__)

GPU_BATCH, GPU_BATCH_PIXELS = 64, 64 * 416**2
CONFIDENT = 0.25  # A limit that cuts off such scores is reported. Cutting off weak ones is what it is for.
TRIAL = Postprocessing(score_threshold=0.1, nms_threshold=0.45, max_per_image=10_000)
MARGINS = {"image": 1.1, "pixels": 0.9}  # In a trial of the two scales, a near tie goes to that of training.
SIZINGS = {"image": "resized to the model's input", "pixels": "kept at the resolution that the model learnt at"}
Original = Callable[[int], np.ndarray]


class Backend(Protocol):
    device: torch.device
    batch_size: int
    pixel_range: PixelRange | None  # To read images with.
    classes: list[str]
    sizings: list[Sizing | None]  # How each image of the last batch was resized.

    @property
    def prepare(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a decoded image to one input. Loader workers get a pickled copy, so it must not hold the network."""

    def __call__(self, inputs: Tensor, image_sizes: np.ndarray, original: Original) -> Detections:
        """Prepared images (B, H, W, 3) and their original sizes (B, 2) -> detections in original pixels.

        `original` gives the decoded image of a row, in case it must be looked at more closely.
        """

    def evaluating(self, most_objects: int) -> AbstractContextManager[None]:
        """Surrounds one pass over a split, whose most crowded image holds so many objects."""
        return nullcontext()


class TorchBackend(Backend):
    """Outside `evaluating`, the model must be in evaluation mode."""

    def __init__(self, model: Detector, batch_size: int | None = None, precision: Precision = "auto") -> None:
        self.model, self.device, self.pixel_range = model, model.mean.device, model.preprocessing.pixel_range
        self.precision = choose_precision(self.device, precision)
        # A GPU needs large batches to stay busy. A CPU is fastest on one image, which fits its cache.
        for_gpu = min(max(GPU_BATCH_PIXELS // math.prod(model.preprocessing.wh), 1), GPU_BATCH)
        self.batch_size = batch_size or (for_gpu if self.device.type == "cuda" else 1)
        self._tensors, self._frozen_at, self._network = [*model.parameters(), *model.buffers()], [-1], model
        self._reported: set[str] = set()
        self.classes, self.sizings = model.classes, []

    @property
    def prepare(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.model.preprocessing.prepare

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, image_sizes: np.ndarray, original: Original) -> Detections:
        if can_freeze(self.device, self.precision):
            # torch counts the changes to each tensor, so a copy is not used after the weights have moved on.
            versions = [0 if tensor.is_inference() else tensor._version for tensor in self._tensors]
            if versions != self._frozen_at:
                self._frozen_at, self._network = versions, freeze(self.model, self.precision)
        model, parts, original = self.model, [], lru_cache(maxsize=1)(original)
        self.sizings = sizings = [model.scale.sizing_of(size, model.preprocessing) for size in image_sizes]
        by_input_size = defaultdict(list)
        for row, size in enumerate(model.preprocessing.input_sizes(image_sizes).tolist()):
            if sizings[row] != "pixels":
                by_input_size[*size].append(row)
        for (width, height), rows in by_input_size.items():
            boxes, scores = self._candidates((inputs if len(rows) == len(inputs) else inputs[rows])[:, :height, :width])
            for place, row in enumerate(rows):
                sizings[row] = sizings[row] or self._try_both(original(row), boxes[place, None], scores[place, None])
                if sizings[row] == "pixels":
                    scores[place] = 0
            found = self._select(boxes, scores, model.preprocessing, image_sizes[rows], model.postprocessing)
            parts.append(found._replace(images=np.array(rows)[found.images]))
        for row in [row for row, sizing in enumerate(sizings) if sizing == "pixels"]:
            found = self._at_learnt_zoom(original(row), model.postprocessing)
            parts.append(found._replace(images=found.images + row))
        found = Detections.concatenate(parts)
        return found.select(found.images.argsort(kind="stable"))

    def _candidates(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.candidates(inputs.to(self.device, non_blocking=True), self._decoded)

    def _select(
        self, boxes: Tensor, scores: Tensor, preprocessing: Preprocessing, sizes: np.ndarray, limits: Postprocessing
    ) -> Detections:
        found = select_detections(boxes, scores, limits)
        self._check_limits(scores, found, limits)
        return found._replace(boxes=preprocessing.to_pixels(found.boxes, sizes[found.images]))

    def _at_learnt_zoom(self, image: np.ndarray, limits: Postprocessing) -> Detections:
        """The limits on detections grow with the area."""
        zoomed = replace(self.model.preprocessing, zoom=self.model.scale.zoom)
        inputs = torch.from_numpy(zoomed.prepare(image))[None]
        limits = limits.for_area(math.prod(inputs.shape[1:3]) / math.prod(zoomed.wh))
        return self._select(*self._candidates(inputs), zoomed, np.array([image.shape[1::-1]]), limits)

    def _try_both(self, image: np.ndarray, boxes: Tensor, scores: Tensor) -> Sizing:
        """Given the candidates of the image as a whole. The choice must not depend on the threshold or the limits."""
        model, size = self.model, np.array(image.shape[1::-1])
        whole = self._select(boxes, scores, model.preprocessing, size[None], TRIAL)
        part_wh, margin = np.divide(model.scale.trained.wh, model.scale.zoom or 1), MARGINS[model.scale.sized_by]
        is_larger_world = is_scan(image, whole, lambda part: self._at_learnt_zoom(part, TRIAL), part_wh, margin)
        sizing: Sizing = "pixels" if is_larger_world else "image"
        if sizing not in self._reported:
            self._reported.add(sizing)
            log.info("An image of %d x %d was %s. model.scale=%s does so with all.", *size, SIZINGS[sizing], sizing)
        return sizing

    @contextmanager
    def evaluating(self, most_objects: int) -> Iterator[None]:
        if most_objects > self.model.postprocessing.max_per_image and not self.model.scale.zoom:  # Else it may grow.
            self._report("max_per_image")
        was_training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(was_training)
            self._frozen_at, self._network = [-1], self.model  # A fused optimizer's changes are not counted.

    def _decoded(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(self.device, self.precision):
            output = self._network(images)
        return self.model.head.decode(output)

    def _check_limits(self, scores: Tensor, found: Detections, limits: Postprocessing) -> None:
        confident = max(CONFIDENT, limits.score_threshold)
        if np.bincount(found.images[found.scores > confident]).max(initial=0) >= limits.max_per_image:
            self._report("max_per_image")
        per_class = None if "max_per_class" in self._reported else limits.max_per_class
        if per_class and (scores > confident).sum(dim=1).max() > per_class:
            self._report("max_per_class")

    def _report(self, name: str) -> None:
        if name not in self._reported:
            self._reported.add(name)
            limit = getattr(self.model.postprocessing, name)
            log.warning("Objects are lost to the limit model.postprocessing.%s=%d. Raise it.", name, limit)
