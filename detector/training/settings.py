"""How a run is carried out."""

from dataclasses import dataclass

from detector.errors import DetectorError, require_positive


@dataclass(frozen=True)
class TrainerSettings:
    """The `trainer` keys; configs/train.yaml says what each does."""

    batch_size: int
    steps: int | None = None
    epochs: float | None = None
    lr: float | None = None
    accumulation: int = 1
    device: str = "auto"
    precision: str = "auto"
    compile: bool | str = "auto"
    cuda_graphs: bool = False
    sync_batchnorm: bool | str = "auto"
    deterministic: bool = False
    workers: int | None = None
    log_every: int = 10
    eval_every: int | None = None
    checkpoint_every: int | None = None
    checkpoint_minutes: float | None = 5
    max_minutes: float | None = None
    profile: bool = False

    def __post_init__(self) -> None:
        counts = ("batch_size", "steps", "accumulation", "log_every", "eval_every", "checkpoint_every")
        amounts = ("epochs", "lr", "checkpoint_minutes", "max_minutes")
        require_positive(**{f"trainer.{name}": getattr(self, name) for name in counts + amounts})
        if self.workers is not None and self.workers < 0:
            raise DetectorError(f"trainer.workers cannot be negative, as {self.workers} is.")
        for name in ("compile", "sync_batchnorm"):
            if getattr(self, name) not in (True, False, "auto"):
                raise DetectorError(f"trainer.{name} must be true, false or auto, not '{getattr(self, name)}'.")
