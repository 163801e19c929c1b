"""Cross-entropy for every prior, with its gradient written out."""

from typing import Any

import torch
from torch import Tensor


class _CrossEntropy(torch.autograd.Function):
    """torch's own makes three tensors the size of the logits, and they are most of the loss's time. This makes one."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, classes: Tensor) -> Tensor:
        log_total = logits.logsumexp(dim=-1, keepdim=True)
        ctx.save_for_backward(logits, log_total, classes)
        return (log_total - logits.gather(-1, classes[..., None]))[..., 0]

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        """The softmax, less one for the true class."""
        logits, log_total, classes = ctx.saved_tensors
        weighted_softmax = (logits - log_total).exp_().mul_(weights[..., None])
        return weighted_softmax.scatter_add_(-1, classes[..., None], -weights[..., None]), None


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """(B, P, C) and (B, P) -> (B, P)."""
    return _CrossEntropy.apply(logits, classes)
