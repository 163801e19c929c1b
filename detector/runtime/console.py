"""The terminal that logs, tables and progress bars share."""

import io
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Markup is off so that users' class and file names stay text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15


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
    """Tables as plain text, for the log."""
    text = io.StringIO()
    Console(file=text, width=120, color_system=None, markup=False, emoji=False).print(*tables)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
