"""One optimizer step. Nothing in it reads a value back to the host, so a GPU never waits."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detector.models.detector import Detector
from detector.models.layers import buffers_restored
from detector.runtime.devices import autocast
from detector.runtime.ranks import all_reduce_sum, current_process
from detector.settings.parts import signature
from detector.structures import Batch, Loss

# fp16 needs the loss scaled up. The scale halves when gradients overflow, and doubles after this many good steps.
INITIAL_LOSS_SCALE, LOSS_SCALE_PERIOD = 1024.0, 2000
MAX_COMPILED_BOXES = 128  # In one image. The eager loss takes more of them in bounded memory.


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
        self.model, self.loss_layer, self.optimizer = model, loss, optimizer
        self.batch_size, self.precision, self.clip_norm = batch_size, precision, clip_norm
        self.device, self.ranks = model.mean.device, current_process().ranks
        self.wants_images_seen = "images_seen" in signature(loss.forward).parameters
        self.statistics = [buffer for name, buffer in model.named_buffers() if "running_" in name]
        self.ddp = None
        if self.ranks > 1:
            self.ddp = DistributedDataParallel(model, gradient_as_bucket_view=True)
            self.ddp.broadcast_buffers = False  # Rank 0's BatchNorm statistics are shared only for evaluation.
        self.set_compiled(compile)

        scalar = partial(torch.tensor, device=self.device)
        self.images_seen = scalar(0)
        self.loss_scale = scalar(1.0)
        self.good_streak, self.bad_streak = scalar(0), scalar(0)
        # Since they were last read: each loss term added up over the good steps, and the number of those.
        self.loss_totals: dict[str, Tensor] = {}
        self.good_steps = scalar(0)
        self.forget()

    def set_compiled(self, compile: bool) -> None:
        self.is_compiled = compile
        self.network: Callable[[Tensor], Any] = self.ddp or self.model
        self.loss: Callable[..., Loss] = self.loss_layer
        if compile:
            # One graph for each input size. Under DDP it is cut where gradients can start to travel.
            torch.compiler.config.recompile_limit = 64  # The default of 8 is fewer than YOLOv2's input sizes.
            self.network = torch.compile(self.network, dynamic=False, fullgraph=self.ddp is None)
            self.loss = compile_loss(self.loss_layer)

    def set_lr(self, lr: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"].fill_(lr)

    def __call__(self, micro_batches: Sequence[Batch]) -> None:
        """Learns from this rank's share of a batch. If anything is not finite, nothing changes."""
        # 1. Accumulate the gradients of the loss's sums.
        statistics_before = self._flat_statistics()
        names, totals = self.backward(micro_batches)
        statistics_after = self._flat_statistics()
        totals = all_reduce_sum(torch.cat([totals, statistics_after.sum()[None]]))

        # 2. Only now is the whole batch's normaliser known. Every image with a box has a positive, so the floor holds
        # only for batches that are mostly empty. DDP averaged the gradients over the ranks, where a sum is wanted.
        sums, normalizer = totals[:-2], totals[-2].clamp(min=self.batch_size)
        divisor = self.loss_scale * normalizer / (self.batch_size * self.ranks)

        # 3. Clip the gradient, by dividing it further.
        norm = nn.utils.get_total_norm([p.grad for p in self.model.parameters() if p.grad is not None]) / divisor
        if self.clip_norm:
            divisor = divisor * (norm / self.clip_norm).clamp(min=1)

        # 4. Update. As under GradScaler, a fused optimizer divides by `grad_scale`, and does nothing on `found_inf`.
        good = (norm + totals.sum()).isfinite()
        vars(self.optimizer).update(grad_scale=divisor, found_inf=(~good).float(), precision=self.precision)
        self.optimizer.step()
        self.optimizer.zero_grad()

        if self.statistics:
            kept = torch.where(good, statistics_after, statistics_before)
            torch._foreach_copy_(self.statistics, kept.split([buffer.numel() for buffer in self.statistics]))
        self._keep_count(good, dict(zip(names, torch.where(good, sums / normalizer, 0), strict=True)))

    def backward(self, micro_batches: Sequence[Batch], synchronize: bool = True) -> tuple[list[str], Tensor]:
        """Accumulates gradients. Returns the loss terms' names, and their sums followed by the normaliser."""
        totals, progress = [], {"images_seen": self.images_seen} if self.wants_images_seen else {}
        for count, (images, targets, unknown) in enumerate(micro_batches, start=1):
            is_local = not synchronize or count < len(micro_batches)
            with self.ddp.no_sync() if self.ddp and is_local else contextlib.nullcontext():
                with autocast(self.device, self.precision):
                    output = self.network(images)
                if unknown is not None:
                    output = self.model.head.as_background(output, unknown)
                loss = self.loss(output, targets, **progress)
                terms = torch.stack(list(loss.sums.values()))
                (terms.sum() * self.loss_scale / self.batch_size).backward()
            totals.append(torch.cat([terms.detach(), loss.normalizer[None]]))
        return list(loss.sums), torch.stack(totals).sum(dim=0)

    def rehearse(self, micro_batches: Sequence[Batch], synchronize: bool = True) -> None:
        """A forward and backward pass that leaves no trace, even if it fails."""
        try:
            with buffers_restored(self.model):
                self.backward(micro_batches, synchronize)
        finally:
            self.optimizer.zero_grad()

    def wait(self) -> None:
        """Until the device has done all that it was given."""
        self.good_steps.item()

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

    def forget(self) -> None:
        """As before the first step, when all of an optimizer's state is 0. In place, for a captured step's sake."""
        states = [tensor for state in self.optimizer.state.values() for tensor in state.values()]
        for tensor in (*states, self.images_seen, self.good_streak, self.bad_streak):
            tensor.zero_()
        self.loss_scale.fill_(INITIAL_LOSS_SCALE if self.precision == torch.float16 else 1.0)
        self.read_losses()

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


def compile_loss(loss: nn.Module) -> Callable[..., Loss]:
    """Apart from the network, and for any number of boxes, so that a crowded batch recompiles nothing."""
    compiled = torch.compile(loss, dynamic=False, fullgraph=True)

    def run(output: Any, targets: Sequence[Tensor], **progress: Tensor) -> Loss:
        if targets[0].shape[1] > MAX_COMPILED_BOXES:
            return loss(output, targets, **progress)
        for tensor in targets:
            torch._dynamo.mark_dynamic(tensor, 1)
        return compiled(output, targets, **progress)

    return run
