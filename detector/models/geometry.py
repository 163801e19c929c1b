"""Box arithmetic on tensors that both detectors need."""

import torch
from torch import Tensor

MAX_LOG_SCALE = 10.0  # Keeps exp() finite on an untrained model's outputs.


def around(centre: Tensor, size: Tensor, dim: int = -1) -> Tensor:
    """x and y, and width and height, along `dim` -> xyxy along it."""
    half = size / 2
    return torch.cat([centre - half, centre + half], dim)


def grown(size: Tensor, log_scale: Tensor) -> Tensor:
    return size * log_scale.clamp(max=MAX_LOG_SCALE).exp()


def planar(boxes: Tensor) -> Tensor:
    """The same (..., 4) boxes with each coordinate together in memory, so that a large IoU vectorises."""
    return torch.stack(boxes.unbind(dim=-1)).movedim(0, -1)
