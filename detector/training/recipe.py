"""A recipe as published, and the schedule that it becomes at another batch size or length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Literal

import torch
from annotated_types import Interval
from torch import nn

from detector.errors import DetectorError
from detector.models.detector import Detector
from detector.ranges import NonNegative, NonNegativeInt, OpenFraction, Positive, PositiveInt
from detector.training.muon import Muon

MAX_WARMUP_FRACTION = 0.1


@dataclass(frozen=True)
class Recipe:
    """The `recipe` keys; configs/train.yaml says what each does."""

    batch_size: PositiveInt
    lr: Positive
    steps: PositiveInt | None
    epochs: Positive | None
    optimizer: Literal["sgd", "adamw", "muon"]
    momentum: OpenFraction
    usual_weight_rms: Positive | None
    weight_decay: NonNegative
    decay_everything: bool
    warmup_steps: NonNegativeInt
    warmup_power: NonNegative
    schedule: Literal["step", "cosine", "linear"]
    milestones: Sequence[NonNegative]
    ema_decay: Annotated[float, Interval(ge=0, lt=1)] | None
    clip_norm: Positive | None
    rescale_activations: bool

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs):
            raise DetectorError("The recipe needs a length: recipe.steps or recipe.epochs.")

    def schedule_for(
        self,
        num_images: int,
        batch_size: int,
        steps: int | None = None,
        epochs: float | None = None,
        lr: float | None = None,
    ) -> "Schedule":
        """What is not given follows the recipe: the run sees as many images, and the learning rate suits the batch."""
        if steps and epochs:
            raise DetectorError("Set trainer.steps or trainer.epochs, not both.")
        recipe_images = max((self.steps or 0) * self.batch_size, (self.epochs or 0) * num_images)
        steps = steps or math.ceil((epochs * num_images if epochs else recipe_images) / batch_size)
        # The linear scaling rule for SGD, and the square-root rule for optimizers that normalise their updates.
        growth = (batch_size / self.batch_size) ** (1 if self.optimizer == "sgd" else 0.5)
        return Schedule(
            steps=steps,
            peak_lr=lr or self.lr * growth,
            warmup_steps=min(self.warmup_steps, int(MAX_WARMUP_FRACTION * steps)),
            warmup_power=self.warmup_power,
            shape=self.schedule,
            milestones=[round(steps * milestone / (self.epochs or self.steps or 1)) for milestone in self.milestones],
        )

    def build_optimizer(self, model: Detector) -> torch.optim.Optimizer:
        """Fused, and with its learning rate on the device, so that a step never waits for the host."""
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
        if self.optimizer == "adamw":
            return torch.optim.AdamW(groups, lr, (self.momentum, 0.999), fused=True)
        if self.optimizer == "muon":
            muon = Muon(groups, lr, (self.momentum, 0.999), fused=True)
            muon.relative, muon.usual_rms = frozenset(model.backbone.parameters()), self.usual_weight_rms
            return muon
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
        """The learning rate of the step that follows `step` finished ones."""
        if step < self.warmup_steps:
            return self.peak_lr * ((step + 1) / self.warmup_steps) ** self.warmup_power
        if self.shape == "step":
            return self.peak_lr * 0.1 ** sum(step >= milestone for milestone in self.milestones)
        done = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.peak_lr * (1 - done if self.shape == "linear" else (1 + math.cos(math.pi * done)) / 2)

    def __str__(self) -> str:
        decay = f"x0.1 at steps {list(self.milestones)}" if self.shape == "step" else f"{self.shape} decay"
        return f"learning rate {self.peak_lr:.3g} after {self.warmup_steps} steps of warm-up, then {decay}"
