"""One batch through a model: the path that evaluation and prediction share."""

import logging
import math

import numpy as np
import torch
from torch import Tensor

from detector.inference.frozen import can_freeze, freeze
from detector.inference.nms import reached_limits, select_detections
from detector.models.detector import Detector
from detector.runtime.devices import Precision, autocast, choose_precision
from detector.structures import Detections

log = logging.getLogger(__name__)

GPU_BATCH, GPU_BATCH_PIXELS = 64, 64 * 416**2


class Detect:
    """For a model in evaluation mode."""

    def __init__(self, model: Detector, precision: Precision = "auto") -> None:
        self.model, self.device = model, model.mean.device
        self.precision = choose_precision(self.device, precision)
        self._tensors, self._frozen_at, self._frozen = [*model.parameters(), *model.buffers()], [-1], model
        self._reported: set[str] = set()

    @torch.inference_mode()
    def __call__(self, images: Tensor, image_sizes: np.ndarray) -> Detections:
        """Preprocessed images (B, H, W, 3) and their original sizes (B, 2) -> detections in original pixels."""
        model = self.model
        boxes, scores = model.candidates(images.to(self.device, non_blocking=True), self._network)
        found = select_detections(boxes, scores, model.postprocessing)
        for limit in reached_limits(scores, found, model.postprocessing):
            self.report_limit(limit)
        return found._replace(boxes=model.preprocessing.to_pixels(found.boxes, image_sizes[found.images]))

    def report_limit(self, name: str) -> None:
        if name not in self._reported:
            self._reported.add(name)
            limit = getattr(self.model.postprocessing, name)
            log.warning("Objects are lost to the limit model.postprocessing.%s=%d. Raise it.", name, limit)

    def _network(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # torch counts the changes to each tensor, so a copy is never used after the weights have moved on.
        versions = [0 if tensor.is_inference() else tensor._version for tensor in self._tensors]
        if versions != self._frozen_at and can_freeze(self.device, self.precision):
            self._frozen_at, self._frozen = versions, freeze(self.model, self.precision)
        with autocast(self.device, self.precision):
            output = self._frozen(images)
        return self.model.head.decode(output)


def default_batch_size(model: Detector) -> int:
    """A GPU needs large batches to stay busy. A CPU is fastest on one image, which fits its cache."""
    fitting = GPU_BATCH_PIXELS // math.prod(model.preprocessing.wh)
    return min(max(fitting, 1), GPU_BATCH) if model.mean.device.type == "cuda" else 1
