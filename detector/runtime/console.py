"""The terminal that logs, tables and progress bars share."""

import errno
import io
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.segment import Segment

from detector.text import printable

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15


class _ForgivingStream:
    """Discards output once its reader has gone, so that a run whose terminal closes can still save."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())


class _SafeConsole(Console):
    """Prints any name as plain text, whatever it holds."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    @property  # type: ignore[misc]
    def file(self) -> Any:
        return _ForgivingStream(super().file)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        encoding = self.encoding
        for text, style, control in super().render(renderable, options):
            shown = text if control else printable(text).encode(encoding, "backslashreplace").decode(encoding)
            yield Segment(shown, style, control)


console = _SafeConsole(soft_wrap=True)


@contextmanager
def progress(description: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to the work done: a bar on a terminal, an occasional line elsewhere."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    disable = not console.is_terminal
    with Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=disable) as bar:
        task = bar.add_task(description, total=total, completed=done)
        last_line = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal last_line
            bar.advance(task, amount)
            if disable and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                log.info("%s: %.0f%%", description, bar.tasks[task].percentage)

        yield advance


def render(*tables: RenderableType) -> str:
    """Returns tables as plain text, for the log."""
    text = io.StringIO()
    _SafeConsole(file=text, width=120, color_system=None, force_jupyter=False).print(*tables)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
