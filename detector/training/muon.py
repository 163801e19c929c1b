"""Muon: momentum in which every direction is given the same length. The method is Keller Jordan's.

A ReLU's outputs have a large part in common. Adam's steps line up with it, so that at a high learning rate whole
channels of a network with no BatchNorm fall silent for good. Muon's steps spread over all directions.
"""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

# Five rounds of x -> ax + bx^3 + cx^5 take any singular value between 0.003 and 1 to about 1.
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.7750, 2.0315), 5
ADAMW_RMS = 0.2  # The RMS of a typical AdamW update. Matching it lets one learning rate and one decay serve both.
MIN_PADDED_SIDE = 128
MIN_RELATIVE_STEP = 0.25  # So that weights which start at 0 can leave it.


class Muon(torch.optim.AdamW):
    """Muon for the parameter groups marked `orthogonal`, and AdamW for the rest.

    torch's own Muon takes no convolutions, and cannot skip a bad step without asking the host. As with torch's fused
    optimizers, the caller sets `grad_scale`, which divides the gradients, and `found_inf`, which cancels the step.
    """

    grad_scale: Tensor
    found_inf: Tensor
    # The step of each `relative` weight is in proportion to its RMS, and is the usual step at `usual_rms`. BatchNorm
    # hides a layer's scale, and some backbones' weights are ten times as large as others': a step hardly turns those.
    relative: frozenset[Tensor] = frozenset()
    usual_rms: float | None = None
    precision = torch.float32  # That of the network. A CPU that runs it in bf16 orthogonalizes in bf16 too.

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group["orthogonal"] and (weights := [weight for weight in group["params"] if weight.grad is not None]):
                self._update(weights, group["lr"], group["betas"][0], group["weight_decay"])
        return super().step(closure)

    def _update(self, weights: list[Any], lr: Tensor, momentum: float, weight_decay: float) -> None:
        """Muon is SGD with its update orthogonalized halfway, so it calls SGD's fused kernel before and after."""
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None  # AdamW then passes over it.
            if not self.state[weight]:  # AdamW cannot load a state that has no `step`.
                self.state[weight].update(exp_avg=torch.zeros_like(weight), step=lr.new_zeros(()))
        averages = [self.state[weight]["exp_avg"] for weight in weights]
        fused_sgd = partial(sgd, fused=True, found_inf=self.found_inf, dampening=0, maximize=False)

        # 1. Nesterov momentum, which a learning rate of -1 adds to zeros. The average takes 1 - momentum of a gradient.
        updates, scale = list(torch._foreach_mul(averages, 0)), self.grad_scale / (1 - momentum)
        fused_sgd(
            updates, gradients, averages, grad_scale=scale, lr=-1, momentum=momentum, nesterov=True, weight_decay=0
        )

        # 2. Give every direction the same length. An orthogonal matrix has an RMS of 1 / sqrt(its long side).
        orthogonalize_(updates, for_gpu=lr.device.type != "cpu", in_bf16=self.precision == torch.bfloat16)
        torch._foreach_mul_(updates, [ADAMW_RMS * math.sqrt(max(_matrix_shape(update))) for update in updates])
        if self.usual_rms and (rows := [n for n, weight in enumerate(weights) if weight in self.relative]):
            sizes = torch._foreach_norm([weights[n] for n in rows])
            torch._foreach_div_(sizes, [self.usual_rms * math.sqrt(weights[n].numel()) for n in rows])
            torch._foreach_clamp_min_(sizes, MIN_RELATIVE_STEP)
            torch._foreach_mul_([updates[n] for n in rows], sizes)

        # 3. Decay the weights and take the step.
        fused_sgd(weights, updates, [None] * len(weights), lr=lr, momentum=0, nesterov=False, weight_decay=weight_decay)


def orthogonalize_(tensors: list[Tensor], for_gpu: bool, in_bf16: bool = False) -> None:
    """Brings each tensor's singular values near 1, in place. It is read as a matrix with a row for each output.

    A CPU's time goes on arithmetic, so it batches only equal shapes. A GPU's goes on launching operators, so there
    matrices of similar height are padded into one batch. Rows and columns of zeros stay zero, and change nothing.
    """
    batches = defaultdict(list)
    for tensor in tensors:
        short, long = sorted(_matrix_shape(tensor))
        key = (max(2 ** math.ceil(math.log2(short)), MIN_PADDED_SIDE), 0) if for_gpu else (short, long)
        batches[key].append(tensor)

    for (height, _), members in batches.items():
        width = max(max(_matrix_shape(tensor)) for tensor in members)
        batch = members[0].new_zeros(len(members), height, width)
        places = [_place_in(matrix, tensor) for matrix, tensor in zip(batch, members, strict=True)]
        torch._foreach_copy_(places, members)
        batch /= torch.linalg.matrix_norm(batch, keepdim=True).clamp(min=1e-12)  # No singular value now exceeds 1.
        if for_gpu:
            # fp16 runs on all tensor cores, and has 3 more bits than bf16. Nothing here grows enough to overflow it.
            batch.copy_(newton_schulz(batch.half()))
        elif in_bf16:
            batch.copy_(newton_schulz(batch.bfloat16()))
        elif torch.backends.mkldnn.matmul.fp32_precision in ("none", "ieee"):  # type: ignore[attr-defined]
            batch.copy_(newton_schulz_on_gram(batch))
        else:  # torch.set_float32_matmul_precision has allowed the CPU to round.
            batch.copy_(newton_schulz(batch))
        torch._foreach_copy_(members, places)


def newton_schulz(x: Tensor) -> Tensor:
    """Orthogonalizes wide matrices (N, short, long) of norm at most 1. Rounding errors do not build up."""
    a, b, c = NEWTON_SCHULZ
    for _ in range(ROUNDS):
        gram = x.bmm(x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def newton_schulz_on_gram(x: Tensor) -> Tensor:
    """Gives `newton_schulz`'s result for about a third of the arithmetic, but only in true fp32.

    Each round multiplies x by a polynomial in its small, square Gram matrix. So the rounds can update that matrix
    alone, and multiply x once at the end. This squares the range of the singular values, which TF32 cannot hold.
    """
    a, b, c = NEWTON_SCHULZ

    def polynomial(gram: Tensor) -> Tensor:
        result = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        result.diagonal(dim1=1, dim2=2).add_(a)
        return result

    gram = x.bmm(x.mT)
    product = factor = polynomial(gram)
    for _ in range(ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        product = factor @ product
    return product @ x


def _matrix_shape(tensor: Tensor) -> tuple[int, int]:
    return len(tensor), tensor.numel() // len(tensor)


def _place_in(matrix: Tensor, tensor: Tensor) -> Tensor:
    """Returns a view, shaped like `tensor`, of the top left corner of a wide matrix. A tall tensor lies on its side."""
    rows, columns = _matrix_shape(tensor)
    corner = matrix[:rows, :columns] if rows <= columns else matrix[:columns, :rows].T
    # The order of the columns is free. With the input channels last, as they are in memory, copying is fastest.
    return corner.unflatten(1, (*tensor.shape[2:], -1)).movedim(-1, 1)
