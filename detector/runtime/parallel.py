"""`map` on several cores, and how worker processes start and end."""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from typing import Any

from detector.errors import DetectorError
from detector.runtime.ranks import current_process

MAX_THREADS = MAX_PROCESSES = 8
FILES_PER_TASK = 1000
_TRIAL_WORKER = "detector-trial-worker"


def map_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """An ordered, lazy map in threads, in flat memory.

    An executor's own `map` takes in every item at once unless given a `buffersize`, which Python 3.12 lacks.
    """
    threads = min(current_process().cpus, MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_files[Result](function: Callable[..., Result], *columns: Sequence[Any]) -> Iterator[Result]:
    """For parsing many small files, which holds the interpreter's lock: in processes, if they are worth starting."""
    processes = min(current_process().cpus, MAX_PROCESSES, len(columns[0]) // (2 * FILES_PER_TASK))
    if processes < 2:
        yield from map(function, *columns)
        return
    pool = ProcessPoolExecutor(processes, worker_context(), initializer=end_with_parent)
    try:
        yield from pool.map(function, *columns, chunksize=FILES_PER_TASK)
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def worker_context() -> Any:
    """How to start workers: by forking on Linux, where they then start at once and share the index of the data.

    Elsewhere each is a new interpreter, which imports the main script again. One is tried first, to see that it can.
    """
    if multiprocessing.get_start_method() != "spawn":
        return multiprocessing.get_context("fork")
    context = multiprocessing.get_context("spawn")
    trial = context.Process(name=_TRIAL_WORKER)
    trial.start()
    trial.join()
    if trial.exitcode:
        raise DetectorError(
            f"Each worker process imports {sys.argv[0]} again, as is the way on macOS and Windows, and would "
            'repeat its work. Put that work under the line `if __name__ == "__main__":`.'
        )
    return context


def end_if_trial_worker() -> None:
    """For the start of a command. The trial worker gets that far only in a script that has no `__main__` guard."""
    if multiprocessing.current_process().name == _TRIAL_WORKER:
        sys.exit(1)


def end_with_parent() -> None:
    """For the start of a worker, which would otherwise outlive a job that is killed."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
