"""Turns what users can put right into a few lines, with no traceback."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from detector.errors import DetectorError
from detector.runtime.ranks import current_process
from detector.text import printable

TRACEBACK_SWITCH = "DETECTOR_TRACEBACK"
RESUME = "A training run's last checkpoint is whole, and the same command goes on from it."
# torch raises all of these as RuntimeError, so they are told apart by their words. The first that fits counts.
_ADVICE = {
    r"</torch_\w+>.*No space left|DataLoader worker .*Bus error|No shared memory is left": (
        "The loader ran out of shared memory. Lower trainer.workers (0 needs none), or enlarge /dev/shm "
        "(--shm-size, for a container)."
    ),
    r"/dev/shm/nccl.*No space left": "NCCL ran out of shared memory. Enlarge /dev/shm (--shm-size, for a container).",
    r"(CUDA|HIP)( error:)? out of memory|DefaultCPUAllocator: can't allocate|CU(BLAS|DNN)_STATUS_ALLOC_FAILED": (
        "Out of memory. For training, raise trainer.accumulation, which splits each batch and keeps the recipe; for "
        "evaluation, lower evaluation.batch_size."
    ),
    r"^DataLoader worker .*(signal: Killed|exited unexpectedly|closed its connection)|^Pin memory thread exited": (
        "A loader worker died, most often because the job ran out of memory: ask for more, or lower "
        f"trainer.workers. {RESUME}"
    ),
    r"Gloo connectFullMesh failed|gloo/transport.*(Connection refused|Unable to find address)": (
        "The job's processes could not connect. Gloo uses the address of each node's host name, which is often a "
        "loopback one (127.x.x.x) that other nodes cannot reach. Set GLOO_SOCKET_IFNAME to the network interface that "
        "joins the nodes, as in GLOO_SOCKET_IFNAME=eth0; `ip address` lists them."
    ),
    r"server socket has failed to listen.*(EADDRINUSE|[Aa]ddress already in use)": (
        "The port on which the job's processes meet is taken. Set MASTER_PORT to another."
    ),
    r"gloo/transport.*(Connection (closed|reset) by peer|Broken pipe)|\d+/\d+ clients joined"
    r"|ncclRemoteError|NCCL.*remote process exited": (
        f"Lost contact with another process of the job; its own output says why. {RESUME}"
    ),
    r"^NCCL (error|Last Error|.*(failed|timed out))|^Failed to initialize NCCL": (
        "NCCL failed. Run again with NCCL_DEBUG=INFO for its own account."
    ),
}
# An error from a loader worker holds the worker's traceback, whose quoted code is no part of the cause.
_QUOTED_TRACEBACK = re.compile(r"Original Traceback.*\n(?: .*\n)*")


@contextmanager
def explained() -> Iterator[None]:
    """Ends the program with a message for an error that `explain` knows. DETECTOR_TRACEBACK=1 adds the traceback."""
    try:
        yield
    except BrokenPipeError:  # As in `--help | head`. Python would complain once more, on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (Exception, KeyboardInterrupt) as error:
        message = explain(error)
        if message is None and not isinstance(error, KeyboardInterrupt):
            sys.excepthook = lambda _, uncaught, __: _print_traceback(uncaught)
            raise
        if os.environ.get(TRACEBACK_SWITCH, "0") not in ("", "0"):
            _print_traceback(error)
        process = current_process()
        rank = f" on rank {process.rank}" if process.ranks > 1 else ""
        sys.exit(130 if message is None else f"Error{rank}: {message}")


def explain(error: BaseException) -> str | None:
    """Returns the cause of an error and what to do about it, or None if it may be a fault of the program."""
    if isinstance(error, DetectorError):
        return printable(str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return printable(f"The disk is full, or a quota is used up ({error}). Free some space. {RESUME}")
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}.")
    if isinstance(error, RuntimeError):
        cause = _QUOTED_TRACEBACK.sub("", str(error)).strip()
        for pattern, advice in _ADVICE.items():
            if re.search(pattern, cause, re.MULTILINE):
                return printable(f"{advice}\nCause: {cause}\n{TRACEBACK_SWITCH}=1 shows the traceback.")
    return None


def _print_traceback(error: BaseException) -> None:
    print(printable("".join(traceback.format_exception(error))), end="", file=sys.stderr)
