"""Checks the compiled training step for GPUs, on a machine that has none.

It builds the kernels that torch.compile generates into machine code for an H100 in bf16 and a T4 in fp16, and compares
the losses' kernels with eager PyTorch in Triton's interpreter. Given overrides, it builds that `train` command alone.
"""

import argparse
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, product
from tempfile import TemporaryDirectory
from typing import NamedTuple

from offline_gpu.cards import CARDS, Card
from offline_gpu.commands import build_command
from offline_gpu.losses import build_loss, interpret_loss

from detector.runtime.parallel import end_with_parent
from detector.settings.parts import build
from detector.settings.resolving import training_settings

DEFAULT_RUNS = [["model=yolov2"], ["model=ssd300"]]
FITTED_RUNS = [
    [model, "backbone=resnet18", "recipe=finetune", "fit=true"] for model in ("model=ssd300", "model=yolov2")
]
OTHER_LOSSES = [["model=yolov2", "recipe=classic"], ["model=ssd300", "recipe=fast"]]
MAX_PROCESSES = 4  # Each takes up to 2 GB.


class Check(NamedTuple):
    function: Callable[[Card, Sequence[str]], str]
    card: Card
    overrides: Sequence[str]

    def passes(self) -> bool:
        started = time.process_time()
        try:
            passed, outcome = True, self.function(self.card, self.overrides)
        except (Exception, SystemExit):
            passed, outcome = False, f"FAILED\n{traceback.format_exc()}"
        print(f"{self.card}, {' '.join(self.overrides)} ({time.process_time() - started:.0f} s): {outcome}", flush=True)
        return passed


def command_checks(overrides: Sequence[str], which_sizes: str) -> list[Check]:
    """A multi-scale run compiles each input size anew. The cards take the sizes in turn, unless all pairs are asked."""
    multi_scale = training_settings(*overrides)["loader"]["multi_scale"]
    if multi_scale is None:
        return [Check(build_command, card, overrides) for card in CARDS]
    sizes = sorted(build(multi_scale).sizes(), reverse=True)
    sizes = [sizes[0], sizes[-1]] if which_sizes == "extremes" else sizes
    pairs = product(CARDS, sizes) if which_sizes == "all-pairs" else zip(cycle(CARDS), sizes)
    return [Check(build_command, card, [*overrides, f"model.size={n}", "loader.multi_scale=null"]) for card, n in pairs]


def run(checks: Sequence[Check], interpreted: bool) -> list[bool]:
    os.environ["TRITON_INTERPRET"] = str(int(interpreted))  # Triton reads it on import, so the processes must be new.
    processes = min(len(os.sched_getaffinity(0)), MAX_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), initializer=end_with_parent) as pool:
        return list(pool.map(Check.passes, checks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as model=yolov2 backbone=resnet18; the data is generated")
    add_flag = partial(parser.add_argument, action="store_const", dest="sizes", default="in-turn")
    add_flag("--all-pairs", const="all-pairs", help="build each size of a multi-scale run for both cards")
    add_flag("--extremes", const="extremes", help="build only the largest and the smallest of those sizes")
    options = parser.parse_args()

    commands = [options.overrides] if options.overrides else DEFAULT_RUNS
    builds = [check for overrides in commands for check in command_checks(overrides, options.sizes)]
    comparisons = []
    if not options.overrides:
        builds += [Check(build_command, *pair) for pair in zip(CARDS, FITTED_RUNS, strict=True)]
        builds += [Check(build_loss, card, overrides) for overrides, card in product(OTHER_LOSSES, CARDS)]
        # Each detector meets each precision once. The losses use it only to load their inputs and store the gradient.
        comparisons += [Check(interpret_loss, *pair) for pair in zip(cycle(CARDS), DEFAULT_RUNS + OTHER_LOSSES[::-1])]

    with TemporaryDirectory() as cache:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TRITON_CACHE_DIR=cache, OMP_NUM_THREADS="1")
        passed = run(builds, interpreted=False) + run(comparisons, interpreted=True)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
