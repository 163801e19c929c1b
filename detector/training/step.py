"""One optimizer step. Nothing in it reads a value back to the host, so a GPU never waits."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detector.models.detector import Detector
from detector.models.layers import buffers_restored
from detector.runtime.devices import autocast
from detector.runtime.ranks import all_reduce_sum, current_process
from detector.runtime.winograd import fastest_convolutions
from detector.structures import Batch, Loss
from detector.training.compiling import compile_loss, compile_network

# fp16 needs the loss scaled up. The scale halves when gradients overflow, and doubles after this many good steps.
INITIAL_LOSS_SCALE, LOSS_SCALE_PERIOD = 1024.0, 2000


class TrainingStep:
    def __init__(
        self,
        model: Detector,
        loss: nn.Module,
        optimizer: torch.optim.Optimizer,
        batch_size: int,
        precision: torch.dtype = torch.float32,
        clip_norm: float | None = None,
        compile: bool = False,
    ) -> None:
        self.model, self.optimizer = model, optimizer
        self.batch_size, self.precision, self.clip_norm = batch_size, precision, clip_norm
        self.device, self.ranks = model.mean.device, current_process().ranks
        self.ddp = DistributedDataParallel(model, gradient_as_bucket_view=True) if self.ranks > 1 else None
        self.network: Callable[[Tensor], Any] = self.ddp or model
        self.loss: Callable[..., Loss] = loss
        if compile:
            self.network, self.loss = compile_network(self.network), compile_loss(loss)
        self.convolutions = contextlib.nullcontext() if compile else fastest_convolutions(self.device, precision)
        self.statistics = [buffer for name, buffer in model.named_buffers() if "running_" in name]

        def scalar(value: float) -> Tensor:
            return torch.tensor(value, device=self.device)

        self.images_seen = scalar(0)
        wants_progress = "images_seen" in inspect.signature(loss.forward).parameters
        self.progress = {"images_seen": self.images_seen} if wants_progress else {}
        self.loss_scale = scalar(INITIAL_LOSS_SCALE if precision == torch.float16 else 1.0)
        self.good_streak, self.bad_streak = scalar(0), scalar(0)
        # Since they were last read: each loss term added up over the good steps, and the number of those.
        self.loss_totals: dict[str, Tensor] = {}
        self.good_steps = scalar(0)

    def set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(lr)

    def __call__(self, parts: Sequence[Batch]) -> None:
        """Learns from this rank's share of a batch. If anything is not finite, nothing changes."""
        before = self._flat_statistics()
        names, sums = self.backward(parts)
        after = self._flat_statistics()
        sums = all_reduce_sum(torch.cat([sums, after.sum()[None]]))
        # Every image with a box has a positive, so this floor holds only for batches that are mostly empty.
        normalizer = sums[-2].clamp(min=self.batch_size)

        # Only now is the whole batch's normaliser known. DDP averaged the gradients where a sum is wanted.
        divisor = self.loss_scale * normalizer / (self.batch_size * self.ranks)
        norm = nn.utils.get_total_norm([p.grad for p in self.model.parameters() if p.grad is not None]) / divisor
        if self.clip_norm:
            divisor = divisor * (norm / self.clip_norm).clamp(min=1)
        good = (norm + sums.sum()).isfinite()
        # GradScaler's way with fused optimizers: they divide by the first, and do nothing if the second is set.
        vars(self.optimizer).update(grad_scale=divisor, found_inf=(~good).float())
        self.optimizer.step()
        self.optimizer.zero_grad()

        if self.statistics:
            kept = torch.where(good, after, before).split([buffer.numel() for buffer in self.statistics])
            torch._foreach_copy_(self.statistics, kept)
        self._keep_count(good, dict(zip(names, torch.where(good, sums[:-2] / normalizer, 0), strict=True)))

    def backward(self, parts: Sequence[Batch]) -> tuple[list[str], Tensor]:
        """Accumulates gradients. Returns the loss terms' names, and their sums followed by the normaliser."""
        totals = []
        for number, (images, targets) in enumerate(parts, start=1):
            with self.ddp.no_sync() if self.ddp and number < len(parts) else contextlib.nullcontext():
                with autocast(self.device, self.precision), self.convolutions:
                    output = self.network(images)
                loss = self.loss(output, targets, **self.progress)
                terms = torch.stack(list(loss.sums.values()))
                (terms.sum() * self.loss_scale / self.batch_size).backward()
            totals.append(torch.cat([terms.detach(), loss.normalizer[None]]))
        return list(loss.sums), torch.stack(totals).sum(dim=0)

    def rehearse(self, parts: Sequence[Batch]) -> None:
        """A forward and backward pass that leaves no trace."""
        with buffers_restored(self.model):
            self.backward(parts)
        self.optimizer.zero_grad()

    def read_losses(self) -> dict[str, float]:
        """The mean of each term since the last call; nothing if every step was skipped. Waits for the device."""
        count, *totals = torch.stack([self.good_steps, *self.loss_totals.values()]).tolist()
        for tensor in (self.good_steps, *self.loss_totals.values()):
            tensor.zero_()
        return {name: total / count for name, total in zip(self.loss_totals, totals, strict=True) if count}

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in ("images_seen", "loss_scale", "good_streak")}
        return {"optimizer": self.optimizer.state_dict()["state"], **counters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The groups' settings stay ours: they depend on the device, which may have changed.
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        self.images_seen.copy_(state["images_seen"])
        self.good_streak.copy_(state["good_streak"])
        if self.precision == torch.float16:
            self.loss_scale.copy_(state["loss_scale"])

    def _flat_statistics(self) -> Tensor:
        """BatchNorm's running statistics, which a bad batch spoils in the forward pass, before any check."""
        return torch.cat(self.statistics) if self.statistics else self.loss_scale.new_zeros(1)

    def _keep_count(self, good: Tensor, losses: dict[str, Tensor]) -> None:
        """All in place, so that replaying a captured step counts too."""
        self.images_seen += self.batch_size
        self.good_steps += good
        self.good_streak.add_(1).mul_(good)
        self.bad_streak.add_(1).mul_(~good)
        for name, value in losses.items():
            self.loss_totals.setdefault(name, torch.zeros_like(value)).add_(value)
        if self.precision == torch.float16:
            self.loss_scale *= torch.where(good, 1 + (self.good_streak % LOSS_SCALE_PERIOD == 0), 0.5)
