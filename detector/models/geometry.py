"""What both detectors' decoders do to get from outputs to boxes."""

import torch
from torch import Tensor

MAX_LOG_SCALE = 10.0  # Keeps exp() finite on an untrained model's outputs.


def around(centre: Tensor, size: Tensor, dim: int = -1) -> Tensor:
    """x and y, and width and height, along `dim` -> xyxy along it."""
    half = size / 2
    return torch.cat([centre - half, centre + half], dim)


def grown(size: Tensor, log_scale: Tensor) -> Tensor:
    return size * log_scale.clamp(max=MAX_LOG_SCALE).exp()
