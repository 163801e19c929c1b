"""Box arithmetic on tensors that both detectors need."""

import torch
from torch import Tensor

MAX_LOG_SCALE = 10.0


def cxcywh_to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    """Converts boxes (..., 4) from centre x, centre y, width and height to left, top, right and bottom."""
    centre, size = boxes_cxcywh.split(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def bounded_exp(log_scale: Tensor) -> Tensor:
    """Returns exp(log_scale), capped so that an untrained network's boxes stay finite."""
    return log_scale.clamp(max=MAX_LOG_SCALE).exp()
