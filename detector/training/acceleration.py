"""Fits a training step to the hardware: precision, SyncBatchNorm, compiling and CUDA graphs."""

import logging
import os
from collections.abc import Callable, Sequence

import torch
from torch import nn

from detector.errors import DetectorError
from detector.loading.batches import TrainingBatches
from detector.models.detector import Detector
from detector.runtime.devices import choose_device, choose_precision
from detector.runtime.ranks import current_process, gather
from detector.structures import Batch
from detector.training.cuda import CapturedStep
from detector.training.recipe import Recipe
from detector.training.settings import TrainerSettings
from detector.training.step import TrainingStep

log = logging.getLogger(__name__)

# Compiling takes about a minute for each input size, which only a run of this many images a size wins back.
COMPILE_AFTER_IMAGES = 300_000
MIN_BATCH_FOR_BATCHNORM = 16


class AcceleratedStep(TrainingStep):
    def __init__(
        self, model: Detector, loss: nn.Module, batches: TrainingBatches, recipe: Recipe, settings: TrainerSettings
    ) -> None:
        device = choose_device(settings.device)
        precision = choose_precision(device, settings.precision)
        _set_determinism(settings.deterministic)
        has_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())
        if synchronized := has_norms and _wants_sync_batchnorm(settings, device):
            model = _with_sync_batchnorm(model)
        model = model.place(device).train()

        self.may_fall_back = settings.compile == "auto"
        compile = bool(settings.compile)
        if self.may_fall_back:
            # SyncBatchNorm breaks the graph at every layer, which leaves little to gain.
            compile = all(gather(not synchronized and _worth_compiling(batches, device)))
        optimizer = recipe.build_optimizer(model)
        super().__init__(model, loss.to(device), optimizer, batches.batch_size, precision, recipe.clip_norm, compile)
        self._compiled_sizes: set[int] = set()
        self._run: Callable[[Sequence[Batch]], None] = super().__call__
        if settings.cuda_graphs:
            if device.type != "cuda" or self.ranks > 1:
                raise DetectorError("trainer.cuda_graphs=true needs a run on exactly one GPU.")
            # Adam refuses a capture unless it is told of it, and once told, warns of the steps that warm up.
            for group in optimizer.param_groups:
                group["capturable"] = True
            vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True
            self._run = CapturedStep(self._run)

    def __call__(self, micro_batches: Sequence[Batch], seed: int = 0) -> None:
        self._try_compiling(micro_batches)
        (torch.cuda.manual_seed if self.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
        if self.is_compiled and self.may_fall_back:
            # The compiler runs only in a rehearsal, where all ranks can survive its failure.
            with torch.compiler.set_stance("eager_on_recompile"):
                self._run(micro_batches)
        else:
            self._run(micro_batches)

    def warm_up(self, batches: TrainingBatches) -> None:
        """Rehearses the largest input size before the first step, so that memory runs out now and not hours in.

        DDP regroups its gradients after its first backward pass, which changes the order in which they are summed.
        After a rehearsal every real step has the same order, so a resumed run equals an unbroken one.
        """
        if len(batches.sizes()) > 1 or self.ranks > 1:
            micro_batches = [batch.to(self.device) for batch in batches.micro_batches(0, batches.sizes()[-1])]
            self._try_compiling(micro_batches)
            self.rehearse(micro_batches)

    def _try_compiling(self, micro_batches: Sequence[Batch]) -> None:
        """Under compile=auto, builds the kernels for a new input size. If any rank fails to, all go on eagerly."""
        size = micro_batches[0].images.shape[1]
        if not (self.is_compiled and self.may_fall_back) or size in self._compiled_sizes:
            return
        self._compiled_sizes.add(size)
        failure = None
        try:
            self.rehearse(micro_batches, synchronize=False)  # No rank waits in it for one that has failed.
        except Exception as error:  # Compilers raise anything. A fault of another kind recurs in the eager step.
            failure = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        if failures := [failure for failure in gather(failure) if failure]:
            log.warning("Compiling failed, so the run goes on eagerly, and more slowly. %s", failures[0])
            self.set_compiled(False)

    def __str__(self) -> str:
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        compiled = "compiled (the first steps are slow)" if self.is_compiled else "not compiled"
        return f"{device} x{self.ranks} in {str(self.precision).removeprefix('torch.')}, {compiled}"


def _set_determinism(deterministic: bool) -> None:
    torch.backends.cudnn.benchmark = not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():  # The call itself takes a second.
        torch.use_deterministic_algorithms(deterministic)


def _wants_sync_batchnorm(settings: TrainerSettings, device: torch.device) -> bool:
    ranks = current_process().ranks
    if settings.sync_batchnorm == "auto":
        micro_batch = settings.batch_size / (ranks * settings.accumulation)
        return ranks > 1 and device.type == "cuda" and micro_batch < MIN_BATCH_FOR_BATCHNORM
    if settings.sync_batchnorm and ranks > 1 and device.type != "cuda":
        raise DetectorError("trainer.sync_batchnorm=true needs GPUs.")
    return settings.sync_batchnorm and ranks > 1


def _with_sync_batchnorm(model: Detector) -> Detector:
    from timm.layers import convert_sync_batchnorm  # torch's would drop the activations of timm's layers.

    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    model = convert_sync_batchnorm(model)
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)
    return model


def _worth_compiling(batches: TrainingBatches, device: torch.device) -> bool:
    """Never on a CPU, where convolutions are nearly all of a step and the eager ones are the faster."""
    images_a_size = batches.steps * batches.batch_size / (len(batches.sizes()) * batches.ranks)
    has_triton = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return images_a_size >= COMPILE_AFTER_IMAGES and has_triton
