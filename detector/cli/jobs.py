"""One job among several, whose failure must not stop the others."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from detector.cli.failures import explain
from detector.runtime.ranks import current_process
from detector.settings.command import Command


@dataclass(frozen=True)
class Failure:
    message: str  # The job's settings, and the cause.


def attempt[Value](command: Command, work: Callable[[], Value]) -> Value | Failure:
    """A fault of ours is still raised, and so is any failure among several ranks, which would wait for each other."""
    try:
        return work()
    except Exception as error:
        if (message := explain(error)) is None or current_process().ranks > 1:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return Failure(f"{' '.join(command.overrides)}\n  {message}")
