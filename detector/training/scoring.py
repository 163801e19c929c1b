"""Scoring a model as it trains: on which split, how often, and what the score chooses."""

import math
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from detector.datasets.index import DatasetIndex
from detector.evaluation.metrics import Metrics, count_trained_on
from detector.evaluation.runner import SplitRunner
from detector.evaluation.thresholds import choose_thresholds
from detector.inference.backends import TorchBackend
from detector.loading.loader import EvaluationBatches
from detector.models.detector import Detector
from detector.reports.outputs import EvaluationSettings, subject_of, write_evaluation
from detector.reports.page import Curves
from detector.runtime.ranks import broadcast_from_main, current_process
from detector.structures import Detections
from detector.training.run_folder import LAST, RunFolder
from detector.training.settings import TrainerSettings

EVALUATIONS = 10  # In a run, by default; fewer if they would cost more than a few percent of it.
TRAINED_PER_SCORED_PIXEL = 12
TIMED_BATCHES = 3
FINISHING_SECONDS = 3  # For the last checkpoint, the metrics and the report.


@dataclass
class Scoring:
    """The validation split chooses best.pt and the threshold, and the test split is then scored once, at the end.

    With no validation split the test split is watched in its place, and chooses nothing. With no test split the
    validation split is passed as both.
    """

    val: DatasetIndex | None
    test: DatasetIndex
    evaluation: EvaluationSettings
    trainer: TrainerSettings

    @property
    def watched(self) -> DatasetIndex:
        return self.test if self.val is None else self.val

    def interval(self, steps: int, model: Detector) -> int:
        """The steps between evaluations."""
        trained = steps * self.trainer.batch_size * math.prod(model.trained_wh)
        affordable = trained // (TRAINED_PER_SCORED_PIXEL * len(self.watched) * math.prod(model.preprocessing.wh))
        return self.trainer.eval_every or -(-steps // min(max(affordable, 1), EVALUATIONS))

    def seconds(self, steps: int, model: Detector, per_image: float) -> float:
        """What all the scoring of a run of so many steps takes, given `seconds_an_image`."""
        images = math.ceil(steps / self.interval(steps, model)) * len(self.watched)
        images += len(self.test) * (self.watched is not self.test)
        return images * per_image / current_process().ranks + FINISHING_SECONDS

    def seconds_an_image(self, model: Detector) -> float:
        """Measured on a few batches, by this rank alone."""
        split, backend = self.watched, TorchBackend(model, self.evaluation.batch_size, self.trainer.precision)
        batches = EvaluationBatches(split, backend.prepare, backend.pixel_range, skip_unreadable=True)
        images, times = range(min(backend.batch_size, len(split))), []
        with backend.evaluating(0):
            for _ in range(TIMED_BATCHES):
                started = time.monotonic()
                backend(batches[images][0], split.image_sizes[images], partial(batches.original, images))
                times.append(time.monotonic() - started)
        return min(times) / len(images)

    def runner(self, model: Detector, split: DatasetIndex) -> closing[SplitRunner]:
        backend = TorchBackend(model, self.evaluation.batch_size, self.trainer.precision)
        return closing(SplitRunner(backend, split, self.trainer.workers, skip_unreadable=True))

    def score(self, model: Detector, runner: SplitRunner, final: bool) -> tuple[Detections, Metrics]:
        """Every rank takes part, and only the main one gets metrics."""
        broadcast_from_main(model.buffers())  # Each rank has BatchNorm statistics of its own.
        found, split = runner.detect(), runner.index
        if not current_process().is_main:
            return found, {}
        return found, self.evaluation.score(split, found, final and split is self.test)

    def test_and_report(
        self, model: Detector, watched: tuple[Detections, Metrics], step: int, curves: Curves, folder: RunFolder
    ) -> Metrics:
        """Given the final model's scores on the watched split, writes those on the test split, all but metrics.json."""
        found, metrics = watched
        if self.watched is not self.test:
            with self.runner(model, self.test) as runner:
                found, metrics = self.score(model, runner, final=True)
        if not current_process().is_main:
            return {}
        metrics = metrics | {"step": step} | count_trained_on(self.test, folder.trained_on)
        if self.val is not None and self.val is not self.test:
            metrics |= choose_thresholds(self.val, watched[0], self.evaluation.precision)
        subject, levels = subject_of(model.settings, folder.path / LAST), model.preprocessing.pixel_range
        write_evaluation(folder.path, self.test, found, metrics, self.evaluation, subject, curves, pixel_range=levels)
        return metrics
