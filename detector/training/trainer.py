"""The training loop."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.data.index import DatasetIndex
from detector.drawing import save_picture
from detector.errors import DetectorError
from detector.evaluation.outputs import METRICS_FILE, EvaluationSettings, write_evaluation
from detector.evaluation.report.pictures import prediction_sheet
from detector.evaluation.runner import detect_split
from detector.models.checkpoint import Checkpoint, make_checkpoint
from detector.runtime.ranks import broadcast_from_main, current_process
from detector.structures import Batch
from detector.training.learner import Learner
from detector.training.logs import RunLog, sample_sheet
from detector.training.profiling import profile_steps, watch_loader
from detector.training.run_folder import BEST, LAST, CheckpointWriter
from detector.training.settings import TrainerSettings
from detector.training.stopping import StopRequests

log = logging.getLogger(__name__)

PATIENCE = 20  # Steps in a row that may be skipped as not finite.
EVALUATIONS = 10  # By default; fewer if they would cost more than a few percent of the run.
TRAINED_PER_SCORED_IMAGE = 12


@dataclass
class History:
    """What the run has measured so far. It is kept by the main rank, and saved with the run."""

    losses: list[dict[str, float]] = field(default_factory=list)  # Each holds its "step".
    scores: list[dict[str, float]] = field(default_factory=list)
    evaluated_step: int = 0
    best_score: float | None = None
    training_seconds: float = 0  # Without start-up and evaluation.


class Trainer:
    def __init__(
        self,
        learner: Learner,
        scored_split: DatasetIndex,
        folder: Path,
        settings: TrainerSettings,
        evaluation: EvaluationSettings,
        identity: dict[str, Any],
        about: dict[str, Any],
    ) -> None:
        """`identity` is the settings that a resumed run must share; `about` goes into every checkpoint."""
        self.learner, self.scored_split, self.folder = learner, scored_split, folder
        self.settings, self.evaluation, self.identity, self.about = settings, evaluation, identity, about
        self.steps = learner.schedule.steps
        affordable = self.steps * settings.batch_size // (TRAINED_PER_SCORED_IMAGE * len(scored_split))
        self.eval_every = settings.eval_every or -(-self.steps // min(max(affordable, 1), EVALUATIONS))
        self.is_main = current_process().is_main
        self.history = History()
        self.writer = CheckpointWriter()
        self.logs: RunLog | None = None
        self.saved_at = time.monotonic()

    def resume(self, checkpoint: Checkpoint) -> None:
        self.learner.load_state_dict(checkpoint["training"]["learner"], checkpoint["weights"])
        self.history = History(**checkpoint["training"]["history"])
        if self.is_main:
            (self.folder / METRICS_FILE).unlink(missing_ok=True)  # It would no longer describe last.pt.
        log.info("Resuming from step %d", self.learner.step)

    def run(self, stop: StopRequests) -> str | None:
        """Trains to the end; or saves, and returns why it stopped short."""
        learner = self.learner
        with ExitStack() as stack:
            stack.callback(self.writer.wait)
            if self.is_main:
                self.logs = stack.enter_context(RunLog(self.folder, learner.step, self.steps, self.settings.batch_size))
            learner.try_largest_size()
            batches = self._instrumented(stack.enter_context(closing(learner.remaining_batches())))
            self._evaluate_if_due()  # A run may have been killed during an evaluation.
            start = time.monotonic()
            for parts in batches:
                if learner.step == 0:
                    self._show_samples(parts[0])
                learner.learn(parts)
                self._log_if_due()
                self.history.training_seconds += time.monotonic() - start
                self._save_if_due()
                self._evaluate_if_due()
                start = time.monotonic()
                if learner.step < self.steps and (reason := stop.agreed_reason()):
                    self._save()
                    return reason
        return None

    def _instrumented(self, batches: Iterator[list[Batch]]) -> Iterator[list[Batch]]:
        learner = self.learner
        if learner.device.type == "cuda":
            batches = watch_loader(batches, learner.workers, current_process().cpus)
        if self.settings.profile and self.is_main and learner.step < self.steps:
            batches = profile_steps(batches, self.steps - learner.step, learner.device, self.folder / "trace.json")
        return batches

    def _show_samples(self, batch: Batch) -> None:
        if self.logs:
            sheet = sample_sheet(batch, self.learner.model.classes)
            save_picture(sheet, self.folder / "samples.jpg")
            self.logs.picture("augmented_samples", sheet, 0)

    def _log_if_due(self) -> None:
        learner, step = self.learner, self.learner.step
        if self.logs:
            self.logs.advance()
        if step % self.settings.log_every and step not in (1, self.steps):
            return
        if (skipped := int(learner.update.bad_streak)) >= min(PATIENCE, self.steps // 2 + 1):
            raise DetectorError(
                f"The loss or its gradient was not finite for {skipped} steps in a row, up to step {step}. None of "
                "them changed the weights. In a new output_dir, try a lower trainer.lr (it is "
                f"{learner.schedule.peak_lr:.3g}), more recipe.warmup_steps, recipe.clip_norm=10, or "
                "trainer.precision=fp32."
            )
        if losses := learner.update.read_losses():
            losses = {"total": sum(losses.values()), **losses}
            self.history.losses.append({"step": step, **losses})
        if self.logs:
            self.logs.losses(step, losses, learner.schedule.lr_at(step - 1))

    def _save_if_due(self) -> None:
        self.writer.raise_if_failed()
        every, minutes = self.settings.checkpoint_every, self.settings.checkpoint_minutes
        overdue = minutes and time.monotonic() - self.saved_at > 60 * minutes
        if overdue or (every and self.learner.step % every == 0) or self._evaluation_is_due():
            self._save()

    def _evaluation_is_due(self) -> bool:
        step = self.learner.step
        return step > self.history.evaluated_step and (step % self.eval_every == 0 or step == self.steps)

    def _evaluate_if_due(self) -> None:
        if not self._evaluation_is_due():
            return
        start, step, model = time.monotonic(), self.learner.step, self.learner.scored_model
        broadcast_from_main(model.buffers())  # Each rank has BatchNorm statistics of its own.
        detections = detect_split(model, self.scored_split, self.evaluation.batch_size, self.learner.workers)
        self.history.evaluated_step = step
        if not self.logs:
            return
        metrics = self.evaluation.score(self.scored_split, detections, final=step == self.steps) | {"step": step}
        name = self.evaluation.best_by
        self.history.scores.append({"step": step, name: metrics[name]})
        log.info("step %d: %s %.4f on %s", step, name, metrics[name], self.scored_split.name)
        if self.history.best_score is None or metrics[name] > self.history.best_score:
            self.history.best_score = metrics[name]
            chosen_by = {"split": self.scored_split.name, "metric": name, "score": metrics[name]}
            self.writer.write(make_checkpoint(model, step=step, chosen_by=chosen_by, **self.about), self.folder / BEST)
        if step == self.steps:
            curves = {"Loss": self.history.losses, "Score": self.history.scores}
            write_evaluation(self.folder, self.scored_split, detections, metrics, self.evaluation, curves)
        self.logs.evaluation(step, metrics, prediction_sheet(self.scored_split, detections), time.monotonic() - start)
        self._save()  # Last, so a run that is killed before this point evaluates again.

    def _save(self) -> None:
        if not self.logs:
            return
        self.logs.board.flush()  # So that the curves reach as far as the checkpoint does.
        state = {
            "identity": self.identity,
            "steps": self.steps,
            "learner": self.learner.state_dict(),
            "history": vars(self.history),
        }
        checkpoint = make_checkpoint(self.learner.scored_model, step=self.learner.step, **self.about)
        self.writer.write(checkpoint | {"training": state}, self.folder / LAST)
        self.saved_at = time.monotonic()


def is_finished(checkpoint: Checkpoint, steps: int) -> bool:
    """Whether a stored run has done and scored all of `steps`. A run can be made longer, but not shorter."""
    state = checkpoint["training"]
    if steps < state["steps"]:
        raise DetectorError(
            f"The run in output_dir is {state['steps']} steps long, and trainer.steps or trainer.epochs now give "
            f"{steps}. A run can only be made longer."
        )
    return state["history"]["evaluated_step"] == steps
