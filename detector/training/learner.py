"""A model in training: its optimizer, schedule and moving average, set up for the hardware at hand."""

import logging
import os
import shutil
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import nn

from detector.data.batches import TrainingBatches
from detector.data.loader import default_workers, load
from detector.errors import DetectorError
from detector.models.detector import Detector
from detector.models.layers import rescale_activations
from detector.runtime.devices import choose_device, training_precision
from detector.runtime.ranks import broadcast_from_main, current_process
from detector.runtime.winograd import winograd_suits
from detector.structures import Batch
from detector.training.cuda import CapturedStep, copy_ahead
from detector.training.ema import MovingAverage
from detector.training.recipe import Recipe, Schedule
from detector.training.settings import TrainerSettings
from detector.training.step import TrainingStep

log = logging.getLogger(__name__)

# Compiling takes about a minute for each input size, which only a run of this many images a size wins back.
COMPILE_AFTER_IMAGES = 300_000
MIN_BATCH_FOR_BATCHNORM = 16
RESCALING_IMAGES = 8


class Learner:
    def __init__(
        self,
        model: Detector,
        loss: nn.Module,
        batches: TrainingBatches,
        recipe: Recipe,
        schedule: Schedule,
        settings: TrainerSettings,
    ) -> None:
        self.device = choose_device(settings.device)
        self.batches, self.recipe, self.schedule = batches, recipe, schedule
        self.workers = default_workers(self.device) if settings.workers is None else settings.workers
        _set_determinism(settings.deterministic)
        if _wants_sync_batchnorm(settings, self.device):
            from timm.layers import (
                convert_sync_batchnorm,
            )  # torch's would drop the activations of timm's layers.

            frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
            model = convert_sync_batchnorm(model)
            for name in frozen:
                model.get_parameter(name).requires_grad_(False)
        self.model = model.place(self.device).train()
        self.average = MovingAverage(self.model, recipe.ema_decay) if recipe.ema_decay else None

        precision = training_precision(self.device, settings.precision)
        auto = settings.compile == "auto"
        compile = _worth_compiling(batches, self.device, precision) if auto else bool(settings.compile)
        optimizer = recipe.build_optimizer(self.model)
        self.update = TrainingStep(
            self.model, loss, optimizer, batches.batch_size, precision, recipe.clip_norm, compile
        )
        self._run: Callable[[Sequence[Batch]], None] = self.update
        if settings.cuda_graphs:
            if self.device.type != "cuda" or current_process().ranks > 1:
                raise DetectorError("trainer.cuda_graphs=true needs a run on exactly one GPU.")
            self._run = CapturedStep(self.update)
        self.step = 0
        log.info(
            "On %s x%d in %s, %s, with %d loader workers",
            torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU",
            current_process().ranks,
            str(precision).removeprefix("torch."),
            "compiled (the first steps are slow)" if compile else "not compiled",
            self.workers,
        )

    @property
    def scored_model(self) -> Detector:
        """The one that is evaluated, and that checkpoints give out."""
        return self.average.model if self.average else self.model

    def rescale(self) -> None:
        """For a fresh model; see `rescale_activations`."""
        images = self.batches.batch(range(RESCALING_IMAGES), self.batches.size).images
        factors = rescale_activations(self.model, images.to(self.device))
        broadcast_from_main(parameter.detach() for parameter in self.model.parameters())
        self.scored_model.load_state_dict(self.model.state_dict())
        if factors:
            log.info("Rescaled %d convolutions, by %.2g to %.2g", len(factors), min(factors), max(factors))

    def try_largest_size(self) -> None:
        """So that memory runs out now, and not hours in. With one size, the first step is the trial."""
        if len(sizes := self.batches.sizes()) > 1:
            self.update.rehearse([part.to(self.device) for part in self.batches.parts(0, max(sizes))])

    def remaining_batches(self) -> Generator[list[Batch], None, None]:
        steps = range(self.step, self.schedule.steps)
        with closing(load(self.batches, steps, self.workers, pin=self.device.type == "cuda")) as loader:
            yield from copy_ahead(loader, self.device)

    def learn(self, parts: Sequence[Batch]) -> None:
        # Dropout, if a backbone has any, is then a function of the step too, and needs no saved state.
        seed = hash((self.batches.seed, self.step, self.batches.rank)) % 2**63
        (torch.cuda.manual_seed if self.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
        self.update.set_lr(self.schedule.lr_at(self.step))
        self._run(parts)
        if self.average:
            self.average.update(self.step)
        self.step += 1

    def state_dict(self) -> dict[str, Any]:
        """All but the scored model's weights, which a checkpoint holds anyway."""
        raw_weights = self.model.state_dict() if self.average else None
        return {"step": self.step, "raw_weights": raw_weights, **self.update.state_dict()}

    def load_state_dict(self, state: dict[str, Any], scored_weights: dict[str, torch.Tensor]) -> None:
        self.step = state["step"]
        self.scored_model.load_state_dict(scored_weights)
        self.model.load_state_dict(state["raw_weights"] or scored_weights)
        self.update.load_state_dict(state)


def _set_determinism(deterministic: bool) -> None:
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def _wants_sync_batchnorm(settings: TrainerSettings, device: torch.device) -> bool:
    ranks = current_process().ranks
    if settings.sync_batchnorm == "auto":
        per_pass = settings.batch_size / (ranks * settings.accumulation)
        return ranks > 1 and device.type == "cuda" and per_pass < MIN_BATCH_FOR_BATCHNORM
    if settings.sync_batchnorm and ranks > 1 and device.type != "cuda":
        raise DetectorError("trainer.sync_batchnorm=true needs GPUs.")
    return bool(settings.sync_batchnorm) and ranks > 1


def _worth_compiling(batches: TrainingBatches, device: torch.device, precision: torch.dtype) -> bool:
    if winograd_suits(device, precision):
        return False  # The eager step, which uses it, is the faster.
    images_a_size = batches.steps * batches.batch_size / (len(batches.sizes()) * batches.ranks)
    # Inductor builds its kernels, or Triton its launchers, with the system's compiler.
    able = shutil.which("g++") and (device.type != "cuda" or torch.cuda.get_device_capability(device) >= (7, 0))
    return images_a_size >= COMPILE_AFTER_IMAGES and bool(able)
