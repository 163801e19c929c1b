"""Where the program's log goes: to the console, and during a run to a file."""

import logging
import logging.handlers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from detector.runtime.console import console
from detector.runtime.ranks import current_process

log = logging.getLogger("detector")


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
        held.buffer.clear()  # On other ranks lines are still held, and they keep their arguments alive.
