"""The training loop, from batch to checkpoint. `Trainer.train` is all of it; step.py has the inside of one step."""

import copy
import logging
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice

from torch import nn

from detector.drawing import as_jpeg
from detector.errors import DetectorError
from detector.loading.batches import TrainingBatches, UnreadableData
from detector.loading.loader import default_workers, load
from detector.models.checkpoint import Checkpoint
from detector.models.detector import Detector
from detector.models.layers import rescale_activations
from detector.reports.outputs import write_metrics
from detector.reports.pictures import prediction_sheet
from detector.runtime.files import write_whole
from detector.runtime.parallel import worker_context
from detector.runtime.ranks import broadcast_from_main, current_process
from detector.structures import Batch
from detector.text import duration
from detector.training.acceleration import AcceleratedStep
from detector.training.cuda import copy_ahead
from detector.training.ema import EMA
from detector.training.logs import RunLog, sample_sheet
from detector.training.profiling import profile_steps, watch_loader
from detector.training.recipe import Recipe, Schedule
from detector.training.run_folder import RunFolder
from detector.training.scoring import Scoring
from detector.training.settings import TrainerSettings
from detector.training.stopping import StopRequests

log = logging.getLogger(__name__)

PATIENCE = 20  # Steps in a row that may be skipped as not finite.
RESCALING_IMAGES = 8
FORECAST_STEPS = 4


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
        model: Detector,
        loss: nn.Module,
        batches: TrainingBatches,
        recipe: Recipe,
        schedule: Schedule,
        settings: TrainerSettings,
    ) -> None:
        self.batches, self.schedule, self.settings = batches, schedule, settings
        self.update = AcceleratedStep(model, loss, batches, recipe, settings)
        self.model, self.device = self.update.model, self.update.device
        self.ema = EMA(self.model, recipe.ema_decay) if recipe.ema_decay else None
        self.scored_model = self.ema.model if self.ema else self.model  # The one that is evaluated and saved.
        self.workers = default_workers(self.device) if settings.workers is None else settings.workers
        if self.workers:
            worker_context()  # If they cannot start, say so before the run has a folder.
        self.step, self.history = 0, History()
        self.logs: RunLog | None = None  # Only the main rank has one.
        log.info("On %s, with %d loader workers", self.update, self.workers)

    def train(self, folder: RunFolder, scoring: Scoring, stop: StopRequests) -> str | None:
        """Trains to the end of the schedule; or saves, and returns why it stopped short."""
        steps, interval = self.schedule.steps, scoring.interval(self.schedule.steps, self.model)
        with ExitStack() as stack:
            batches = self._start(folder, scoring, stack)
            if self.step > self.history.evaluated_step and self.step % interval == 0 and self.step < steps:
                self._evaluate(folder, scoring)  # The run was killed during this evaluation.
            started = self.saved_at = time.monotonic()
            if self.logs and not self.settings.minutes:
                batches = self._with_forecast(batches, scoring)

            for micro_batches in batches:
                self.learn(micro_batches)
                self._log()
                self.history.training_seconds += time.monotonic() - started
                if self.step == steps:
                    continue  # Lets the loader and the profiler finish.
                if self.step % interval == 0:
                    self._save(folder)
                    self._evaluate(folder, scoring)
                elif self._save_is_due():
                    self._save(folder)
                if reason := stop.agreed_reason():
                    self._save(folder)
                    return reason
                folder.finish_writing(wait=False)
                started = time.monotonic()

            self._save(folder)
            self._evaluate(folder, scoring)
        return None

    def learn(self, micro_batches: Sequence[Batch]) -> None:
        """One step: the learning rate, then forward, backward and update, then the EMA."""
        self.update.set_lr(self.schedule.lr_at(self.step))
        # Dropout, if a backbone has any, is a function of the step, and so needs no saved state.
        self.update(micro_batches, seed=hash((self.batches.seed, self.step, self.batches.rank)) % 2**63)
        if self.ema:
            self.ema.update(self.step)
        self.step += 1

    def follow(self, schedule: Schedule) -> None:
        self.schedule, self.batches.steps = schedule, schedule.steps

    @contextmanager
    def undone(self) -> Iterator[None]:
        """For a new run: the steps that are taken within leave no trace."""
        weights = copy.deepcopy(self.model.state_dict())
        yield
        self.model.load_state_dict(weights)
        self.scored_model.load_state_dict(weights)
        self.update.forget()
        self.step = 0

    def batches_for(self, steps: range) -> Generator[list[Batch]]:
        with closing(load(self.batches, steps, self.workers, pin=self.device.type == "cuda")) as loader:
            yield from copy_ahead(loader, self.device)

    def rescale_activations(self) -> None:
        """Gives a fresh model's unnormalised layers outputs of RMS 1 on the first few samples."""
        images = self.batches.batch(range(RESCALING_IMAGES), self.batches.size).images
        rescale_activations(self.model, images.to(self.device))
        broadcast_from_main(parameter.detach() for parameter in self.model.parameters())
        self.scored_model.load_state_dict(self.model.state_dict())

    def resume(self, last: Checkpoint) -> None:
        state = last["training"]["learner"]
        self.step, self.history = state["step"], History(**last["training"]["history"])
        self.scored_model.load_state_dict(last["weights"])
        self.model.load_state_dict(state["raw_weights"] or last["weights"])
        self.update.load_state_dict(state)
        log.info("Resuming from step %d", self.step)

    def _start(self, folder: RunFolder, scoring: Scoring, stack: ExitStack) -> Iterator[list[Batch]]:
        """Opens the logs and the loaders, which `stack` closes, and returns the batches."""
        steps = self.schedule.steps
        self.watched = stack.enter_context(scoring.runner(self.scored_model, scoring.watched))
        stack.callback(folder.finish_writing)
        stack.push(lambda _, error, __: self._save(folder) if isinstance(error, UnreadableData) and self.step else None)
        if folder.is_main:
            self.logs = stack.enter_context(closing(RunLog(folder.path, self.step, steps, self.settings.batch_size)))
            self.logs.hyperparameters(self.model.settings, [f"eval/{scoring.evaluation.best_by}", "loss/total"])
            if self.step == 0:
                sheet = sample_sheet(self.batches[0][0], self.model.classes)
                write_whole(folder.path / "samples.jpg", as_jpeg(sheet))
                self.logs.board.add_image("augmented_samples", sheet, 0, dataformats="HWC")
        if self.step < steps:
            self.update.warm_up(self.batches)
        batches: Iterator[list[Batch]] = stack.enter_context(closing(self.batches_for(range(self.step, steps))))
        if self.device.type == "cuda":
            batches = watch_loader(batches, self.workers, current_process().cpus)
        if self.settings.profile and folder.is_main and self.step < steps:
            batches = profile_steps(batches, steps - self.step, self.device, folder.path / "trace.json")
        return batches

    def _with_forecast(self, batches: Iterator[list[Batch]], scoring: Scoring) -> Iterator[list[Batch]]:
        """Says how long the rest of the run will take, once the slow first steps are over and a few more are timed."""
        yield from islice(batches, FORECAST_STEPS // 2)
        self.update.wait()
        started = time.monotonic()
        yield from islice(batches, FORECAST_STEPS)
        self.update.wait()
        steps = self.schedule.steps - self.step
        if (seconds := steps * (time.monotonic() - started) / FORECAST_STEPS) > 60:
            seconds += scoring.seconds(steps, self.model, scoring.seconds_an_image(self.scored_model))
            log.info("The run will take about %s. trainer.minutes=N fits a new run into N minutes.", duration(seconds))
        yield from batches

    def _log(self) -> None:
        """Reading the losses makes the host wait for the device, so it is done only every few steps."""
        step, steps = self.step, self.schedule.steps
        if self.logs:
            self.logs.bar.advance(self.logs.task)
        if step % self.settings.log_every and step not in (1, steps):
            return
        if (skipped := int(self.update.bad_streak)) >= min(PATIENCE, steps // 2 + 1):
            raise DetectorError(
                f"The loss or its gradient was not finite for {skipped} steps in a row, up to step {step}. None of "
                "them changed the weights. In a new output_dir, try a lower trainer.lr (it is "
                f"{self.schedule.peak_lr:.3g}), more recipe.warmup_steps, recipe.clip_norm=10, or "
                "trainer.precision=fp32."
            )
        if losses := self.update.read_losses():
            losses = {"total": sum(losses.values()), **losses}
            self.history.losses.append({"step": step, **losses})
        if self.logs:
            self.logs.losses(step, losses, self.schedule.lr_at(step - 1))

    def _evaluate(self, folder: RunFolder, scoring: Scoring) -> None:
        """Scores the watched split and keeps best.pt. After the last step it also scores the test split."""
        started, step, history, model = time.monotonic(), self.step, self.history, self.scored_model
        final, split, name = step == self.schedule.steps, scoring.watched, scoring.evaluation.best_by
        found, metrics = scoring.score(model, self.watched, final)
        if self.logs and step > history.evaluated_step:
            history.scores.append({"step": step, name: metrics[name]})
            log.info("step %d: %s %.4f on %s", step, name, metrics[name], split.name)
            self.logs.evaluation(
                step,
                metrics,
                prediction_sheet(split, found, pixel_range=model.preprocessing.pixel_range),
                time.monotonic() - started,
            )
            if scoring.val is None:
                folder.save_best(model, step, chosen_by=None)
            elif history.best_score is None or metrics[name] > history.best_score:
                history.best_score = metrics[name]
                folder.save_best(model, step, {"split": split.name, "metric": name, "score": metrics[name]})
        history.evaluated_step = step
        self._save(folder)
        if final:
            curves = {"Loss": history.losses, f"Score on {split.name}": history.scores}
            metrics = scoring.test_and_report(model, (found, metrics), step, curves, folder)
            if folder.is_main:
                folder.save_model(model, self.batches.index, metrics)
                folder.finish_writing()
                write_metrics(folder.path, metrics)

    def _save_is_due(self) -> bool:
        every, minutes = self.settings.checkpoint_every, self.settings.checkpoint_minutes
        return bool((every and self.step % every == 0) or (minutes and time.monotonic() - self.saved_at > 60 * minutes))

    def _save(self, folder: RunFolder) -> None:
        if self.logs:
            self.logs.board.flush()  # So that the curves reach as far as the checkpoint does.
            raw_weights = self.model.state_dict() if self.ema else None  # The checkpoint holds the scored ones anyway.
            state = {"step": self.step, "raw_weights": raw_weights, **self.update.state_dict()}
            training = {"steps": self.schedule.steps, "learner": state, "history": vars(self.history)}
            folder.save_last(self.scored_model, self.step, training)
        self.saved_at = time.monotonic()
