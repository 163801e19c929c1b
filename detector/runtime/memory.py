"""How much memory there is, and keeping Python's garbage collector out of the way."""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def available_memory(cgroups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """In bytes. A container or a scheduler may allow a job far less than the machine has free, through a cgroup."""
    import psutil  # Every command imports this module before it prints its help.

    limits = [psutil.virtual_memory().available]
    for line in cgroups.read_text().splitlines() if cgroups.exists() else []:
        _, controllers, group = line.split(":", 2)
        for name in (Path(group), *Path(group).parents):
            folder = root / controllers / name.relative_to("/")
            files = [file for file in (folder / "memory.max", folder / "memory.limit_in_bytes") if file.exists()]
            limits += [int(text) for file in files if (text := file.read_text().strip()).isdecimal()]
    return min(limits)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Labels and imports make millions of lasting objects, and searching them for garbage takes longer than that."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def never_collected() -> Iterator[None]:
    """For importing torch, whose million objects are never garbage: searching them costs a second a command."""
    # Triton's bindings would list theirs as leaks, on stderr, once Python has run its exit handlers.
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
    with collector_paused():
        yield
        gc.freeze()
