"""`map` on several cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

from detector.runtime.ranks import current_process

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_THREADS = MAX_PROCESSES = 8
FILES_PER_TASK = 1000


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In threads and in flat memory. An executor's own `map` would take in every item at once."""
    threads = min(current_process().cpus, MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_files(function: Callable[..., Result], *columns: Sequence[Any]) -> Iterator[Result]:
    """For parsing many small files, which holds the interpreter's lock: in processes, if they are worth starting."""
    processes = min(current_process().cpus, MAX_PROCESSES, len(columns[0]) // (2 * FILES_PER_TASK))
    if processes < 2:
        yield from map(function, *columns)
        return
    pool = ProcessPoolExecutor(processes)
    try:
        yield from pool.map(function, *columns, chunksize=FILES_PER_TASK)
    finally:
        pool.shutdown(cancel_futures=True)
