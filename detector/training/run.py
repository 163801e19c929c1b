"""What surrounds training: a run's settings, data and folder, and whether it starts or resumes."""

import json
import logging
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.models import stored
from detector.models.checkpoint import Checkpoint
from detector.reports.folder import OutputFolder, output_path
from detector.reports.outputs import EVALUATION_FILES, METRICS_FILE, REPORT_FILE
from detector.reports.results import Result
from detector.runtime.devices import choose_device
from detector.runtime.files import write_whole
from detector.runtime.logs import log_to_file
from detector.runtime.ranks import current_process, gather, process_group
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.keys import DeviceKeys
from detector.settings.resolving import first_needs
from detector.training.plan import Plan
from detector.training.run_data import RunData
from detector.training.run_folder import (
    BEST,
    LAST,
    MODEL,
    RunFolder,
    exclusive,
    is_finished,
    refuse_changes,
    resumable_run,
)

log = logging.getLogger(__name__)

RUN_FILES = (
    LAST,
    BEST,
    MODEL,
    "config.yaml",
    "train.log",
    "tensorboard",
    "samples.jpg",
    "trace.json",
    *EVALUATION_FILES,
)


def plan_of(command: Command) -> tuple[Plan, Path]:
    """Also returns the run's folder. If that holds a run already, the plan is to resume it."""
    named = first_needs(command)
    path = output_path(command, named, "finetune" if named.checkpoint else named.choices.model)
    return Plan.of(command, resumable_run(path)), path


@contextmanager
def open_run(command: Command) -> Iterator["Run"]:
    """Joins the job's other processes, if it has any, and prepares the run. Nothing is written yet."""
    trainer = first_needs(command).trainer
    check(trainer, DeviceKeys, prefix="trainer.")
    with process_group(choose_device(trainer.device)), log_to_file() as start_log_file:
        yield Run(command, start_log_file)


class Run:
    def __init__(self, command: Command, start_log_file: Callable[[Path], None]) -> None:
        plan, self.path = plan_of(command)
        self.command, self._start_log_file = command, start_log_file
        self.last: Checkpoint | None = plan.last  # The state to resume from,
        self.source: Checkpoint | None = plan.source  # or the trained model to start from.
        if self.last:
            refuse_changes(self.path, stored.changes(self.last["settings"], plan.unfitted))
            plan.warn_of_changed_options()
        ours = [name for name in RUN_FILES if self.last and name != MODEL]  # A model.pt may be a user's own copy.
        self._output = OutputFolder(command, plan.unfitted, RUN_FILES, self.path, ours)

        self._data = RunData(plan.unfitted, self.last)
        self.train_split, self.val_split, self.test_split = self._data.train, self._data.val, self._data.test
        self.settings = plan.fitted_to(self.train_split)
        if self._data.changes:
            self._refuse_other_data(self._data.changes)

    def is_finished(self, steps: int) -> bool:
        if finished := self.last is not None and is_finished(self.last, self.path, steps):
            log.info("The run in %s is finished. Raise trainer.steps to go on, or use another output_dir.", self.path)
        return finished

    @contextmanager
    def folder(self) -> Iterator[RunFolder]:
        """Creates the folder, and keeps other jobs out of it."""
        with ExitStack() as stack:
            if current_process().is_main:
                stack.enter_context(exclusive(self._output.create(), self.last["written_at"] if self.last else None))
                self._start_log_file(self.path / "train.log")
                as_typed = self.settings.with_values({"output_dir": str(self.path)})
                write_whole(self.path / "config.yaml", as_typed.to_yaml())
            gather(None)
            folder = RunFolder(self.path, self._data, earlier=self.last or self.source)
            self.last = self.source = None  # Hundreds of megabytes that would stay for the whole run.
            yield folder

    def result(self, stopped_by: str | None = None) -> Result:
        """No rank gets it, and so ends the job, while the main one is still writing."""
        is_scored = not stopped_by and current_process().is_main
        metrics = json.loads((self.path / METRICS_FILE).read_bytes()) if is_scored else {}
        return gather(Result(metrics, self.path / LAST, self.path, self.settings.to_dict(), stopped_by))[0]

    def log_end(self, step: int, stopped_by: str | None) -> None:
        if stopped_by:
            log.info("Stopped by %s at step %d. To resume, give output_dir=%s", stopped_by, step, self.path)
        else:
            seconds = time.monotonic() - self.command.started
            report = self.path / (REPORT_FILE if self.settings.evaluation.report else METRICS_FILE)
            log.info("Done in %.0f s. The model is %s. Open %s", seconds, self.path / MODEL, report)

    def _refuse_other_data(self, changes: list[str]) -> None:
        lines, settings = "".join(f"  {change}\n" for change in changes), self.settings
        root = ",".join(map(str, roots := data_roots(settings)))
        words = [f"checkpoint={self.path / LAST}", f"data={settings.choices.data}"]
        words.append(f"data.root=[{root}]" if len(roots) > 1 else f"data.root={root}")
        raise DetectorError(
            f"{self.path} holds a run on other data:\n{lines}To resume, restore the data, or name the run's "
            "splits with data.train=, data.val= and data.eval=. To carry on from its weights in a new run:\n"
            f"  detector train {shlex.join(words)}"
        )
