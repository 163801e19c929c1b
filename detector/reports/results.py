"""What a training or an evaluation gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]  # As in metrics.json. Empty if the run stopped before its end.
    checkpoint: Path | None  # The model that the metrics are of. None for files of detections.
    folder: Path
    settings: dict[str, Any] = field(repr=False)  # As in config.yaml.
    stopped_by: str | None = None  # A signal's name, or trainer.max_minutes.
    # From `eval`: each headline score in each resample of the images.
    resampled: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
