"""How long a run takes on this machine, and so how many steps fit into `trainer.minutes`."""

import math
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from detector.errors import DetectorError
from detector.preprocessing import width_height
from detector.runtime.ranks import gather
from detector.structures import Batch
from detector.training.scoring import Scoring
from detector.training.trainer import Trainer

TRIAL_SHARE = 0.025  # Of the time. One step takes up to a fifth longer than another, so a few would mislead.
UNTIMED_STEPS, MIN_TIMED_STEPS, MAX_TIMED_STEPS = 2, 2, 1000


def steps_until(deadline: float, trainer: Trainer, scoring: Scoring) -> int:
    """Times some steps and undoes them, so that the run is exactly that of `trainer.steps` set to the result."""
    with trainer.undone(), closing(trainer.batches_for(range(UNTIMED_STEPS + 2 * MAX_TIMED_STEPS))) as batches:
        _seconds_a_step(trainer, batches, UNTIMED_STEPS)  # The first ones choose and compile kernels.
        roughly = _seconds_a_step(trainer, batches, MIN_TIMED_STEPS)
        count = max(gather(int(TRIAL_SHARE * (deadline - time.monotonic()) / roughly)))
        pace = _seconds_a_step(trainer, batches, min(max(count, MIN_TIMED_STEPS), MAX_TIMED_STEPS))
        per_image = scoring.seconds_an_image(trainer.scored_model)

    def seconds_for(steps: int) -> float:
        return steps * pace + scoring.seconds(steps, trainer.model, per_image)

    left = deadline - time.monotonic()
    steps = min(gather(bisect_right(range(1, int(left / pace) + 2), left, key=seconds_for)))
    if not steps:
        missing = seconds_for(1) - left
        raise DetectorError(f"trainer.minutes leaves no time to train: starting and scoring take {missing:.0f} s more.")
    return steps


def _seconds_a_step(trainer: Trainer, batches: Iterator[list[Batch]], count: int) -> float:
    """At the mean of the run's input sizes, on the slowest rank."""
    started, pixels = time.monotonic(), 0
    for micro_batches in islice(batches, count):
        trainer.learn(micro_batches)
        pixels += math.prod(micro_batches[0].images.shape[1:3])
    trainer.update.wait()
    usual_pixels = np.mean([math.prod(width_height(size)) for size in trainer.batches.sizes()])
    return max(gather(float((time.monotonic() - started) / pixels * usual_pixels)))
