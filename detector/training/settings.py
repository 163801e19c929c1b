"""How a run is carried out."""

from dataclasses import dataclass
from typing import Literal

from detector.ranges import NonNegativeInt, Positive, PositiveInt
from detector.runtime.devices import Precision


@dataclass(frozen=True)
class TrainerSettings:
    """The `trainer` keys; configs/train.yaml says what each does."""

    batch_size: PositiveInt
    steps: PositiveInt | None
    epochs: Positive | None
    minutes: Positive | None
    lr: Positive | None
    accumulation: PositiveInt
    device: str | int
    precision: Precision
    compile: bool | Literal["auto"]
    cuda_graphs: bool
    sync_batchnorm: bool | Literal["auto"]
    deterministic: bool
    workers: NonNegativeInt | None
    log_every: PositiveInt
    eval_every: PositiveInt | None
    checkpoint_every: PositiveInt | None
    checkpoint_minutes: Positive | None
    max_minutes: Positive | None
    profile: bool
