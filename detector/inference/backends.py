"""What turns a batch of images into detections: a model in torch, or its exported graph in onnxruntime."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from detector.inference.frozen import can_freeze, freeze
from detector.inference.nms import select_detections
from detector.models.detector import Detector
from detector.runtime.devices import Precision, autocast, choose_precision
from detector.structures import Detections

log = logging.getLogger(__name__)

GPU_BATCH, GPU_BATCH_PIXELS = 64, 64 * 416**2
CONFIDENT = 0.25  # A limit that cuts off such scores is reported. Cutting off weak ones is what it is for.


class Backend(Protocol):
    device: torch.device
    batch_size: int

    @property
    def prepare(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a decoded image to one input. Loader workers get a pickled copy, so it must not hold the network."""

    def __call__(self, inputs: Tensor, image_sizes: np.ndarray) -> Detections:
        """Prepared images (B, H, W, 3) and their original sizes (B, 2) -> detections in original pixels."""

    def evaluating(self, most_objects: int) -> AbstractContextManager[None]:
        """Surrounds one pass over a split, whose most crowded image holds so many objects."""
        return nullcontext()


class TorchBackend(Backend):
    """Outside `evaluating`, the model must be in evaluation mode."""

    def __init__(self, model: Detector, batch_size: int | None = None, precision: Precision = "auto") -> None:
        self.model, self.device = model, model.mean.device
        self.precision = choose_precision(self.device, precision)
        # A GPU needs large batches to stay busy. A CPU is fastest on one image, which fits its cache.
        for_gpu = min(max(GPU_BATCH_PIXELS // math.prod(model.preprocessing.wh), 1), GPU_BATCH)
        self.batch_size = batch_size or (for_gpu if self.device.type == "cuda" else 1)
        self._tensors, self._frozen_at, self._network = [*model.parameters(), *model.buffers()], [-1], model
        self._reported: set[str] = set()

    @property
    def prepare(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.model.preprocessing.prepare

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, image_sizes: np.ndarray) -> Detections:
        if can_freeze(self.device, self.precision):
            # torch counts the changes to each tensor, so a copy is not used after the weights have moved on.
            versions = [0 if tensor.is_inference() else tensor._version for tensor in self._tensors]
            if versions != self._frozen_at:
                self._frozen_at, self._network = versions, freeze(self.model, self.precision)
        boxes, scores = self.model.candidates(inputs.to(self.device, non_blocking=True), self._decoded)
        found = select_detections(boxes, scores, self.model.postprocessing)
        self._check_limits(scores, found)
        return found._replace(boxes=self.model.preprocessing.to_pixels(found.boxes, image_sizes[found.images]))

    @contextmanager
    def evaluating(self, most_objects: int) -> Iterator[None]:
        if most_objects > self.model.postprocessing.max_per_image:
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

    def _check_limits(self, scores: Tensor, found: Detections) -> None:
        limits = self.model.postprocessing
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


class OnnxBackend(Backend):
    """`graph` is the content of an exported file with NMS. It resizes images itself, so they go in one at a time."""

    device, batch_size = torch.device("cpu"), 1
    prepare: Any = staticmethod(np.asarray)

    def __init__(self, graph: bytes) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

    def __call__(self, inputs: Tensor, image_sizes: np.ndarray) -> Detections:
        boxes, scores, labels, counts = self._session.run(None, {"images": inputs.numpy()})
        is_real = np.arange(scores.shape[1]) < counts[:, None]  # The rest is padding.
        return Detections(is_real.nonzero()[0], boxes[is_real], scores[is_real], labels[is_real])
