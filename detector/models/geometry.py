"""Box arithmetic on tensors that both detectors need."""

from collections.abc import Iterable

import torch
from torch import Tensor

from detector.boxes import area, intersection

MAX_LOG_SCALE = 10.0
BOXES_AT_ONCE = 32


def cxcywh_to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    """Converts boxes (..., 4) from centre x, centre y, width and height to left, top, right and bottom."""
    centre, size = boxes_cxcywh.split(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the share of the two boxes' hull that neither covers. It has a gradient even if they do not overlap."""
    shared = intersection(a, b)
    union = area(a) + area(b) - shared
    hull = area(torch.cat([a[..., :2].minimum(b[..., :2]), a[..., 2:].maximum(b[..., 2:])], dim=-1))
    return shared / (union + 1e-12) - (hull - union) / (hull + 1e-12)


def bounded_exp(log_scale: Tensor) -> Tensor:
    """Returns exp(log_scale), capped so that an untrained network's boxes stay finite."""
    return log_scale.clamp(max=MAX_LOG_SCALE).exp()


def few_at_a_time(boxes: Tensor) -> Iterable[tuple[int, Tensor]]:
    """Splits true boxes (B, G, 4) along G, and gives each part with the index of its first box.

    The IoUs of a crowd with every prior would take more memory than the network does. A compiled loss, which must
    have no loop over G, takes all boxes at once, and so is not given crowds.
    """
    if torch.compiler.is_compiling():
        return [(0, boxes)]
    return zip(range(0, boxes.shape[1], BOXES_AT_ONCE), boxes.split(BOXES_AT_ONCE, dim=1), strict=True)
