"""One batch through a model: the path that evaluation and prediction share."""

import numpy as np
import torch
from torch import Tensor

from detector.inference.nms import select_detections
from detector.models.detector import Detector
from detector.runtime.devices import Precision, autocast, inference_precision
from detector.runtime.winograd import fastest_convolutions
from detector.structures import Detections


class Detect:
    """For a model in evaluation mode, and only for as long as its weights stay as they are."""

    def __init__(self, model: Detector, precision: Precision = "auto") -> None:
        self.model, self.device = model, model.mean.device
        self.precision = inference_precision(self.device, precision)
        self.convolutions = fastest_convolutions(self.device, self.precision)

    @torch.inference_mode()
    def __call__(self, images: Tensor, image_sizes: np.ndarray) -> Detections:
        """Preprocessed images (B, S, S, 3) and their original sizes (B, 2) -> detections in original pixels."""
        model = self.model
        with autocast(self.device, self.precision), self.convolutions:
            output = model(images.to(self.device, non_blocking=True))
        found = select_detections(*model.head.decode(output), model.postprocessing)
        return found._replace(boxes=model.preprocessing.to_pixels(found.boxes, image_sizes[found.images]))


def default_batch_size(device: torch.device) -> int:
    """A GPU needs large batches to stay busy. A CPU is fastest on one image, which fits its cache."""
    return 64 if device.type == "cuda" else 1
