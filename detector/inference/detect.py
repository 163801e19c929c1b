"""One batch through a model: the path that evaluation and prediction share."""

import numpy as np
import torch
from torch import Tensor

from detector.hardware import autocast, inference_precision
from detector.inference.nms import select_detections
from detector.inference.winograd import fast_convolutions
from detector.models.detector import Detector
from detector.structures import Detections


@torch.inference_mode()
def detect(model: Detector, images: Tensor, image_sizes: np.ndarray) -> Detections:
    """Preprocessed images (B, S, S, 3) and their original sizes (B, 2) -> detections in original pixels."""
    device = model.mean.device
    with autocast(device, inference_precision(device)), fast_convolutions(device):
        output = model(images.to(device, non_blocking=True))
    found = select_detections(*model.head.decode(output), model.postprocessing)
    return found._replace(boxes=model.preprocessing.to_pixels(found.boxes, image_sizes[found.images]))


def default_batch_size(device: torch.device) -> int:
    """A GPU needs large batches to stay busy. A CPU is fastest on one image, which fits its cache."""
    return 64 if device.type == "cuda" else 1
