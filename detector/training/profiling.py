"""Where a run's time goes."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.profiler import profile

log = logging.getLogger(__name__)

SETTLING_STEPS = 10  # Workers start and kernels are chosen in these.
WATCHED_STEPS = 100
STARVED_SHARE = 0.2
STARVED = (
    "The GPU is starved: %.0f%% of the time goes in waiting for the loader. %s, keep the data on a local disk, or "
    "shrink very large images."
)
MORE_CORES = "Ask for more cores (--cpus-per-gpu with train.sbatch, or hydra.launcher.cpus_per_task)"
PROFILED_STEPS = 5


def watch_loader[Item](batches: Iterator[Item], workers: int, cpus: int) -> Iterator[Item]:
    """Warns, once, if much of a stretch of steps went in waiting. A loader that keeps up has its batch ready."""
    waited = 0.0
    start = asked = time.perf_counter()
    for number, batch in enumerate(batches, start=1):
        now = time.perf_counter()
        waited += now - asked
        yield batch
        if number % WATCHED_STEPS == SETTLING_STEPS:
            if number > SETTLING_STEPS and (share := waited / (now - start)) > STARVED_SHARE:
                remedy = f"Raise trainer.workers from {workers} to {cpus - 1}" if workers < cpus - 1 else MORE_CORES
                log.warning(STARVED, 100 * share, remedy)
                break
            waited, start = 0.0, now
        asked = time.perf_counter()
    yield from batches


def profile_steps[Item](batches: Iterator[Item], steps: int, device: torch.device, path: Path) -> Iterator[Item]:
    """Passes `steps` batches on, and traces what is done with a few of them."""
    count = min(PROFILED_STEPS, steps)
    for _ in range(min(SETTLING_STEPS, steps - count)):
        yield next(batches)
    waited, finish_work = 0.0, torch.get_device_module(device).synchronize
    finish_work(device)
    with profile(acc_events=True) as profiler:
        start = time.perf_counter()
        for _ in range(count):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            yield batch
        finish_work(device)
        seconds = time.perf_counter() - start
    profiler.export_chrome_trace(str(path))
    log.info("A step takes %.1f ms, %.1f of them waiting for the loader.", 1e3 * seconds / count, 1e3 * waited / count)
    operators = profiler.key_averages().table(f"self_{device.type}_time_total", row_limit=6, max_name_column_width=40)
    log.info("The costliest operators of %d steps:\n%s\nOpen %s at ui.perfetto.dev.", count, operators, path)
    yield from batches
