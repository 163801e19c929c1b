"""Cross-entropy for every prior, with its gradient written out. It is most of the loss's time."""

from typing import Any

import torch
from torch import Tensor


class _CrossEntropy(torch.autograd.Function):
    """On logits (B, C, P) and classes (B, 1, P). torch's own takes each exponential twice, and builds a one-hot."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, classes: Tensor) -> Tensor:
        largest = logits.amax(dim=1, keepdim=True)
        powers = (logits - largest).exp_()
        total = powers.sum(dim=1, keepdim=True)
        ctx.save_for_backward(powers, total, classes)
        return total.log() + (largest - logits.gather(1, classes))

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        """The softmax, less one for the true class."""
        powers, total, classes = ctx.saved_tensors
        return (powers * (weights / total)).scatter_add_(1, classes, -weights), None


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """(B, P, C) and (B, P) -> (B, P)."""
    return _CrossEntropy.apply(logits.mT, classes[:, None])[:, 0]
