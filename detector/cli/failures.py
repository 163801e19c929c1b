"""Turns what users can put right into a few lines, with no traceback."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from detector.errors import DetectorError
from detector.runtime.ranks import current_process

RESUME = "A training run's last checkpoint is whole, and the same command goes on from it."
# torch raises all of these as RuntimeError, so they are told apart by their words.
_KNOWN = {
    r"shared memory|/torch_\d+|/dev/shm|Bus error": (
        "The loader ran out of shared memory. Lower trainer.workers (0 needs none), or enlarge /dev/shm "
        "(--shm-size, for a container)."
    ),
    r"out of memory|can't allocate memory|ALLOC_FAILED": (
        "Out of memory. For training, raise trainer.accumulation, which splits each batch and keeps the recipe; for "
        "evaluation, lower evaluation.batch_size."
    ),
    r"^DataLoader worker|Pin memory thread exited": (
        "A loader worker died, most often because the job ran out of memory: ask for more, or lower "
        f"trainer.workers. {RESUME}"
    ),
    r"gloo|NCCL|Connection (closed|reset)|clients joined": (
        f"Lost contact with another process of the job; its own output says why it ended. {RESUME}"
    ),
}


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `--help | head`. Python would complain once more, on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        process = current_process()
        sys.exit(f"Error{f' on rank {process.rank}' if process.ranks > 1 else ''}: {message}")


def explain(error: BaseException) -> str | None:
    """None for what can only be a fault of the program."""
    if isinstance(error, DetectorError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full, or a quota is used up ({error}). Free some space. {RESUME}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, RuntimeError):
        for pattern, message in _KNOWN.items():
            if cause := next((line for line in str(error).splitlines() if re.search(pattern, line)), None):
                return f"{message}\n({cause.strip()[:300]})"
    return None
