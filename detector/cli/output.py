"""A verb's output folder and its log."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from detector.cli.overrides import typed_overrides
from detector.data.discovery.folder import OUTPUT_MARKER
from detector.errors import DetectorError
from detector.runtime.console import console
from detector.runtime.ranks import current_process, gather

log = logging.getLogger("detector")


class _ConsoleHandler(logging.Handler):
    """Prints through rich, which keeps lines above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(("Warning: " if warning else "") + record.getMessage(), style="yellow" if warning else None)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # A full disk ends the job with its cause, where logging would print tracebacks and go on.


def log_to_console() -> None:
    """Only the main rank speaks."""
    console.quiet = not current_process().is_main
    log.handlers = [_ConsoleHandler(logging.INFO)]
    log.setLevel(logging.DEBUG)
    log.propagate = False
    logging.getLogger().setLevel(logging.WARNING)  # Hydra lowers it, and libraries would chatter.


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


def output_folder(config: DictConfig, name: str) -> Path:
    """`output_dir`, or a new folder under runs/ that starts with `name`. Every rank gets the same one."""
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:
        return Path(hydra.runtime.output_dir)
    if config.output_dir is not None:
        return Path(str(config.output_dir)).expanduser()
    # A requeued job keeps its id, and so finds its folder again.
    when = os.environ.get("SLURM_JOB_ID") or time.strftime("%Y%m%d-%H%M%S")
    command = hashlib.sha256(" ".join(typed_overrides().values()).encode(errors="replace")).hexdigest()[:4]
    folder = gather(Path("runs") / f"{name}-{when}-{command}")[0]
    root = config.data.root if "data" in config else None
    if root and "holdout" in config.data and folder.resolve().is_relative_to(Path(root).expanduser().resolve()):
        raise DetectorError(
            f"The output would go to {folder}, inside the data set. Set output_dir to a folder outside it."
        )
    return folder


def create(folder: Path) -> Path:
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / OUTPUT_MARKER).touch()
    return folder
