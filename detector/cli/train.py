"""`train`: start a run, or resume the one in output_dir. training/train.py does the work."""

import os
import sys

from detector.reports.results import Result
from detector.runtime.ranks import current_process
from detector.settings.command import Command
from detector.settings.value import Settings
from detector.training.run import open_run, plan_of
from detector.training.stopping import CTRL_C, HANG_UP, requeue
from detector.training.train import train


def main(command: Command) -> Result:
    with open_run(command) as run:
        return train(run)


def settings_of(command: Command) -> Settings:
    return plan_of(command)[0].shown()


def leave(reason: str) -> None:
    """Ends the process of a run that stopped short."""
    if reason == CTRL_C:
        sys.exit(130)
    if reason != HANG_UP and "SLURM_JOB_ID" in os.environ:
        if current_process().is_main:
            requeue()
        sys.exit()  # Were this to return, submitit would take the job for finished.
