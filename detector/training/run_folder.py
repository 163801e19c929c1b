"""A run's folder: who may write to it, what it already holds, and its checkpoints."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from torch.utils._pytree import tree_map_only

from detector.datasets.discovery.history import History
from detector.datasets.index import DatasetIndex
from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.evaluation.headlines import HEADLINES
from detector.evaluation.metrics import Metrics
from detector.models.checkpoint import Checkpoint, make_checkpoint, read_checkpoint, write_checkpoint
from detector.models.detector import Detector
from detector.reports.outputs import METRICS_FILE
from detector.runtime.ranks import current_process
from detector.training.run_data import RunData

LAST, BEST, MODEL = "last.pt", "best.pt", "model.pt"
LOCK_WAIT_SECONDS = 8  # A killed run's loader workers keep its lock until they notice, within five seconds.
ELSEWHERE = "Choose another output_dir; checkpoint=FILE starts a new run from trained weights."


def resumable_run(folder: Path) -> Checkpoint | None:
    """The last.pt of the run in a folder, or None if a new run may start there."""
    path = folder / LAST
    if not path.exists():
        if results := [name for name in (BEST, MODEL, METRICS_FILE) if (folder / name).exists()]:
            raise DetectorError(
                f"{folder} has no {LAST} to resume from, and its {results[0]} would be overwritten. {ELSEWHERE}"
            )
        return None
    try:
        written_at = path.stat().st_mtime_ns
        checkpoint = read_checkpoint(path)
    except DetectorError as error:
        raise DetectorError(f"{error}\nThe run cannot resume, and nothing was changed. {ELSEWHERE}") from error
    if "training" not in checkpoint:
        raise DetectorError(f"{path} holds a model but no state to resume from. {ELSEWHERE}")
    return checkpoint | {"written_at": written_at}


def refuse_changes(folder: Path, changes: Mapping[str, tuple[Any, Any]]) -> None:
    if changes:
        shown = "".join(f"  {key} was {old}, and is now {new}\n" for key, (old, new) in list(changes.items())[:12])
        raise DetectorError(f"{folder} holds a run with other settings:\n{shown}Restore them to resume. {ELSEWHERE}")


def is_finished(last: Checkpoint, folder: Path, steps: int) -> bool:
    """Whether a stored run has done and scored all of `steps`. A run can be made longer, but not shorter."""
    if steps < last["training"]["steps"]:
        raise DetectorError(
            f"The run in {folder} is {last['training']['steps']} steps long, and trainer.steps or trainer.epochs now "
            f"give {steps}. A run can only be made longer."
        )
    return last["training"]["history"]["evaluated_step"] == steps and (folder / METRICS_FILE).exists()


@contextmanager
def exclusive(folder: Path, last_written_at: int | None = None) -> Iterator[None]:
    """Keeps other jobs out; none may have written last.pt since it was read. A lock ends with its holder."""
    busy = DetectorError(f"Another job is writing to {folder}. Stop it, or choose another output_dir.")
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=LOCK_WAIT_SECONDS)
    except Timeout:
        raise busy from None
    with lock:
        written_at = (folder / LAST).stat().st_mtime_ns if (folder / LAST).exists() else None
        if written_at != last_written_at:
            raise busy
        yield


class RunFolder:
    """The main rank saves checkpoints through it. Training waits only for a copy in memory, which a thread writes."""

    def __init__(self, path: Path, data: RunData, earlier: Checkpoint | None) -> None:
        """`earlier` is the checkpoint that the run resumes or starts from."""
        self.path, self.is_main = path, current_process().is_main
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[None] | None = None
        if self.is_main:
            inherited = History.of(earlier["about"]).trained_on if earlier else np.zeros(0, np.int64)
            self.trained_on = torch.from_numpy(np.union1d(data.contents["training"], inherited))
            self._about = {"trained_on": self.trained_on, "held_out": torch.from_numpy(data.held_out)}
            contents = {use: torch.from_numpy(digests) for use, digests in data.contents.items()}
            self._data = {"data": data.fingerprints, "contents": contents}

    def save_last(self, model: Detector, step: int, training: dict[str, Any]) -> None:
        (self.path / METRICS_FILE).unlink(missing_ok=True)  # It would no longer describe last.pt.
        self._write(make_checkpoint(model, step=step, **self._about) | {"training": training | self._data}, LAST)

    def save_best(self, model: Detector, step: int, chosen_by: dict[str, Any] | None) -> None:
        self._write(make_checkpoint(model, step=step, chosen_by=chosen_by, **self._about), BEST)

    def save_model(self, model: Detector, split: DatasetIndex, metrics: Metrics) -> None:
        """The one file to hand over: the final weights, with what their user should know. `split` was trained on."""
        source = (
            " and ".join(root.name for root in data_roots(model.settings)) if "data.holdout" in model.settings else None
        )
        data = {"name": source or model.settings.choices.data, "split": split.name, "images": len(split)}
        about = {key: metrics[key] for key in ("step", "threshold", "threshold_chosen_on", "thresholds")}
        about["scores"] = {key: metrics[key] for key in ("split", "images", "intervals", *HEADLINES) if key in metrics}
        about["data"] = data | {"boxes": split.class_counts(split.trainable()).tolist()}
        self._write(make_checkpoint(model, **json.loads(json.dumps(about)), **self._about), MODEL)  # As plain values.

    def finish_writing(self, wait: bool = True) -> None:
        """Raises the error of a write that has failed."""
        if self._pending and (wait or self._pending.done()):
            self._pending.result()

    def _write(self, checkpoint: Checkpoint, name: str) -> None:
        self.finish_writing()
        snapshot = tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), checkpoint)
        self._pending = self._thread.submit(write_checkpoint, snapshot, self.path / name)
