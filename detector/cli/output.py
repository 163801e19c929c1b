"""A verb's output folder and its log."""

import hashlib
import json
import logging
import logging.handlers
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detector.datasets.discovery.folder import OUTPUT_MARKER
from detector.errors import DetectorError
from detector.reports.outputs import EVALUATION_FILES
from detector.runtime.console import console
from detector.runtime.files import atomic_write
from detector.runtime.ranks import current_process, gather
from detector.settings.command import Command
from detector.settings.parts import Settings

log = logging.getLogger("detector")

MAKERS_FILE = ".detector-outputs.json"  # For each output in a folder, the verb that makes it.
RUN_FILES = (
    "last.pt", "best.pt", "config.yaml", "train.log", "tensorboard", "samples.jpg", "trace.json", *EVALUATION_FILES,
)  # fmt: skip


def output_path(command: Command, settings: Settings, name: str | None = None) -> Path:
    """`output_dir`, or a new folder under runs/ that starts with `name` or the verb. Every rank gets the same one."""
    if settings["output_dir"] is not None:
        return Path(str(settings["output_dir"])).expanduser()
    # A requeued job keeps its id, and so finds its folder again.
    job = os.environ.get("SLURM_JOB_ID")
    digest = hashlib.sha256(" ".join(command.overrides).encode(errors="replace")).hexdigest()[:4]
    path = Path("runs") / f"{name or command.verb}-{job or time.strftime('%Y%m%d-%H%M%S')}-{digest}"
    while path.exists() and not job:  # The same call twice within a second.
        path = path.with_name(f"{path.name}+")
    return gather(path)[0]


class OutputFolder:
    """A folder in which a verb may write these files. It may replace only those that the same verb made."""

    def __init__(self, command: Command, settings: Settings, files: Sequence[str], path: Path | None = None) -> None:
        self.path = path or output_path(command, settings)
        self.verb, self.files = command.verb, files
        self._refuse_data_set(settings)
        if self.path.exists() and not self.path.is_dir():
            raise DetectorError(f"output_dir is {self.path}, which is a file.")
        existing = {name for name in files if os.path.lexists(self.path / name)}
        makers = self._makers()
        for name in files:
            maker = makers.get(name)
            if maker != self.verb and (name in existing or (maker == "train" and (self.path / "last.pt").exists())):
                origin = f"belongs to `{maker}`" if maker else f"was not made by `{self.verb}`"
                raise DetectorError(
                    f"{self.path / name} {origin}, and would be overwritten. Try output_dir={self.path / self.verb}"
                )

    def create(self) -> Path:
        makers = self._makers() | dict.fromkeys(self.files, self.verb)
        if not self.path.is_dir():
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / OUTPUT_MARKER).touch()
        with atomic_write(self.path / MAKERS_FILE) as file:
            file.write(json.dumps(makers, indent=1).encode())
        return self.path

    def _makers(self) -> dict[str, str]:
        makers = dict.fromkeys(RUN_FILES, "train") if (self.path / "last.pt").exists() else {}
        try:
            return makers | json.loads((self.path / MAKERS_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            # Release 0.2.0 marked the folders that it made, but kept no list.
            unlisted = (self.path / OUTPUT_MARKER).exists() and not (self.path / "best.pt").exists()
            return (dict.fromkeys(self.files, self.verb) if unlisted else {}) | makers

    def _refuse_data_set(self, settings: Settings) -> None:
        """Within a user's data set, only a folder that is asked for and is ours alone may be written to."""
        data = settings.get("data") or {}
        if "holdout" not in data or not data.get("root"):
            return
        root, path = Path(data["root"]).expanduser().resolve(), self.path.resolve()
        is_ours = not path.exists() or any((folder / OUTPUT_MARKER).exists() for folder in (path, *path.parents))
        if path == root or (path.is_relative_to(root) and not (is_ours and settings["output_dir"])):
            raise DetectorError(
                f"The output would go to {self.path}, inside the data set. Set output_dir to a folder outside it."
            )


class _ConsoleHandler(logging.Handler):
    """Prints through rich, which keeps lines above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(("Warning: " if warning else "") + record.getMessage(), style="yellow" if warning else None)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # A full disk ends the job with its cause, where logging would print tracebacks and go on.


@contextmanager
def log_to_console() -> Iterator[None]:
    """Only the main rank speaks."""
    console.quiet = not current_process().is_main
    handler, level, propagate = _ConsoleHandler(logging.INFO), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def log_to_file() -> Iterator[Callable[[Path], None]]:
    """Yields a function that names the file. Lines are held until then, so that a mistake leaves no folder behind."""
    held = logging.handlers.MemoryHandler(capacity=1)

    def start(path: Path) -> None:
        held.setTarget(file := _FileHandler(path, encoding="utf-8", errors="backslashreplace"))
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        held.flush()

    log.addHandler(held)
    try:
        yield start
    finally:
        log.removeHandler(held)
        if held.target:
            held.target.close()
        held.setTarget(None)
