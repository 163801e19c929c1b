"""A run's folder: who may write to it, what it already holds, and its checkpoints."""

import copy
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from detector.errors import DetectorError
from detector.models.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

LAST, BEST = "last.pt", "best.pt"
LOCK_WAIT_SECONDS = 8  # A killed run's loader workers keep its lock until they notice, within five seconds.
ELSEWHERE = "Choose another output_dir; checkpoint=FILE starts a new run from trained weights."


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The system lifts the lock when its holder dies, so none is ever stale."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=LOCK_WAIT_SECONDS)
    except Timeout:
        raise DetectorError(f"Another job is writing to {folder}. Stop it, or choose another output_dir.") from None
    with lock:
        yield


def last_of_run(folder: Path) -> Checkpoint | None:
    """The folder's last.pt, if it has one."""
    path = folder / LAST
    if not path.exists():
        return None
    try:
        checkpoint = read_checkpoint(path)
    except DetectorError as error:
        raise DetectorError(f"{error}\nThe run cannot resume, and nothing was changed. {ELSEWHERE}") from error
    if "training" not in checkpoint:
        raise DetectorError(f"{path} holds a model but no state to resume from. {ELSEWHERE}")
    return checkpoint


def stored_run(folder: Path, identity: Mapping[str, Any]) -> Checkpoint | None:
    """The same, and it must be of a run with this identity."""
    checkpoint = last_of_run(folder)
    if checkpoint and (conflicts := differences(checkpoint["training"]["identity"], identity)):
        shown = "".join(f"  {conflict}\n" for conflict in conflicts[:12])
        raise DetectorError(f"{folder} holds a run with other settings:\n{shown}Restore them to resume. {ELSEWHERE}")
    return checkpoint


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """A missing key counts as null, so a new setting that is null by default orphans no run."""
    return [
        f"{key} was {stored.get(key)}, and is now {current.get(key)}"
        for key in dict.fromkeys([*current, *stored])
        if stored.get(key) != current.get(key)
    ]


class CheckpointWriter:
    """Training waits only for a copy in memory. A thread writes the copies, in order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[None] | None = None

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        self.wait()
        self._pending = self._thread.submit(write_checkpoint, _snapshot(checkpoint), path)

    def raise_if_failed(self) -> None:
        if self._pending and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()


def _snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _snapshot(entry) for key, entry in value.items()}
    return copy.copy(value)
