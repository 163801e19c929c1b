"""A recipe as published, and the schedule that it becomes at another batch size or length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import nn

from detector.errors import DetectorError, require_choice, require_positive
from detector.models.detector import Detector
from detector.training.muon import Muon

MAX_WARMUP_SHARE = 0.1


@dataclass(frozen=True)
class Recipe:
    """The `recipe` keys; configs/train.yaml says what each does."""

    batch_size: int
    lr: float
    steps: int | None = None
    epochs: float | None = None
    optimizer: str = "sgd"
    momentum: float = 0.9
    weight_decay: float = 5e-4
    decay_everything: bool = False
    warmup_steps: int = 0
    warmup_power: float = 1.0
    schedule: str = "step"
    milestones: Sequence[float] = ()
    ema_decay: float | None = None
    clip_norm: float | None = None
    rescale_activations: bool = False

    def __post_init__(self) -> None:
        require_choice("recipe.optimizer", self.optimizer, ["sgd", "adamw", "muon"])
        require_choice("recipe.schedule", self.schedule, ["step", "cosine", "linear"])
        require_positive(batch_size=self.batch_size, lr=self.lr, steps=self.steps, epochs=self.epochs)
        require_positive(clip_norm=self.clip_norm, momentum=self.momentum)
        if not (self.steps or self.epochs):
            raise DetectorError("The recipe needs a length: recipe.steps or recipe.epochs.")
        if not 0 <= (self.ema_decay or 0) < 1:
            raise DetectorError(f"recipe.ema_decay must be from 0 to below 1, not {self.ema_decay}.")

    def fit(
        self,
        num_images: int,
        batch_size: int,
        steps: int | None = None,
        epochs: float | None = None,
        lr: float | None = None,
    ) -> "Schedule":
        """What is not given follows the recipe: the run sees as many images, and the rate suits the batch."""
        if steps and epochs:
            raise DetectorError("Set trainer.steps or trainer.epochs, not both.")
        recipe_images = max((self.steps or 0) * self.batch_size, (self.epochs or 0) * num_images)
        steps = steps or math.ceil((epochs * num_images if epochs else recipe_images) / batch_size)
        # SGD's steps grow with the batch; the others', being normalised, with its square root.
        growth = (batch_size / self.batch_size) ** (1 if self.optimizer == "sgd" else 0.5)
        return Schedule(
            steps=steps,
            peak_lr=lr or self.lr * growth,
            warmup_steps=min(self.warmup_steps, int(MAX_WARMUP_SHARE * steps)),
            warmup_power=self.warmup_power,
            shape=self.schedule,
            milestones=[round(steps * milestone / (self.epochs or self.steps or 1)) for milestone in self.milestones],
        )

    def build_optimizer(self, model: Detector) -> torch.optim.Optimizer:
        """Fused, and with its rate on the device, so that a step never waits for the host."""
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        device = parameters[0].device
        predictors = {parameter for layer in model.head.output_layers() for parameter in layer.parameters()}

        def kind(parameter: nn.Parameter) -> tuple[float, bool]:
            decay = self.weight_decay if self.decay_everything or parameter.ndim > 1 else 0.0
            mixes_channels = parameter.ndim > 1 and parameter.shape[1] > 1
            return decay, self.optimizer == "muon" and mixes_channels and parameter not in predictors

        # Checkpoints know the parameters by their order here.
        groups = [
            {"params": list(members), "weight_decay": decay, "orthogonal": orthogonal}
            for (decay, orthogonal), members in groupby(sorted(parameters, key=kind), kind)
        ]
        lr = torch.tensor(self.lr, device=device)
        if self.optimizer != "sgd":
            adaptive = Muon if self.optimizer == "muon" else torch.optim.AdamW
            return adaptive(groups, lr, (self.momentum, 0.999), fused=True, capturable=device.type == "cuda")
        optimizer = torch.optim.SGD(groups, lr, self.momentum, fused=True)
        # torch would leave these uninitialised if the first step were skipped.
        for parameter in parameters:
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer


@dataclass(frozen=True)
class Schedule:
    steps: int
    peak_lr: float
    warmup_steps: int
    warmup_power: float
    shape: str
    milestones: Sequence[int]

    def lr_at(self, step: int) -> float:
        """The rate of the step that follows `step` finished ones."""
        if step < self.warmup_steps:
            return self.peak_lr * ((step + 1) / self.warmup_steps) ** self.warmup_power
        if self.shape == "step":
            return self.peak_lr * 0.1 ** sum(step >= milestone for milestone in self.milestones)
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.peak_lr * (1 - done if self.shape == "linear" else (1 + math.cos(math.pi * done)) / 2)

    def __str__(self) -> str:
        decay = f"x0.1 at steps {list(self.milestones)}" if self.shape == "step" else f"{self.shape} decay"
        return f"rate {self.peak_lr:.3g} after {self.warmup_steps} steps of warm-up, then {decay}"
