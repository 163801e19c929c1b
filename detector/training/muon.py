"""Muon: momentum in which every direction is given the same length.

A ReLU's outputs have a large part in common. Adam's steps line up with it, so that at a high rate whole channels of a
network with no BatchNorm fall silent for good. Muon's steps spread over all directions.
"""

from typing import Any

import torch
from torch import Tensor

# x -> ax + bx^3 + cx^5, five times over, takes any singular value from 0.003 to 1 to about 1. By Keller Jordan.
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.7750, 2.0315), 5
ADAMW_RMS = 0.2  # Of a typical AdamW update. Matching it lets one rate and one decay serve both.


class Muon(torch.optim.AdamW):
    """Muon for the groups marked `orthogonal`, and AdamW for the rest.

    torch's own takes no convolutions, and cannot skip a bad step without asking the host.
    """

    grad_scale: Tensor
    found_inf: Tensor

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        good = self.found_inf == 0
        for group in (group for group in self.param_groups if group["orthogonal"]):
            lr, momentum = group["lr"] * good, group["betas"][0]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state.update(exp_avg=torch.zeros_like(weight), step=lr.new_zeros(()))  # AdamW loads none without.
                gradient = torch.where(good, weight.grad / self.grad_scale, state["exp_avg"])
                average = state["exp_avg"].lerp_(gradient, 1 - momentum)
                update = orthogonalized(gradient.lerp_(average, momentum).flatten(1))
                size = ADAMW_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - lr * group["weight_decay"]).addcmul_(update.reshape_as(weight), lr, value=-size)
                weight.grad = None  # So that AdamW passes over it.
        return super().step(closure)


def orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    # Each round multiplies by a polynomial in the small, square gram matrix, so the wide one is needed only twice.
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram = matrix @ matrix.T
    product = factor = _polynomial(gram)
    for _ in range(ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = _polynomial(gram)
        product = factor @ product
    return product @ matrix


def _polynomial(gram: Tensor) -> Tensor:
    a, b, c = NEWTON_SCHULZ
    result = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    result.diagonal().add_(a)
    return result
