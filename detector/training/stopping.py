"""Stopping between two steps, on a signal or at a deadline, and going back into Slurm's queue."""

import logging
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from typing import Any, Self

import torch

from detector.runtime.ranks import STOP_SIGNALS, all_reduce_sum
from detector.runtime.signals import stop_signals_go_to

log = logging.getLogger(__name__)

DEADLINE = "trainer.max_minutes"
REASONS = [*(number.name for number in STOP_SIGNALS), DEADLINE]  # Where ranks differ, the first counts.
CTRL_C, HANG_UP = "SIGINT", "SIGHUP"  # After these, a job is not to be requeued.
SECOND_CTRL_C_SECONDS = 1  # torchrun passes on the Ctrl-C that its processes also get from the terminal.


class StopRequests(ExitStack):
    """A context in which a stop signal is only noted, for the loop to act on. A second Ctrl-C stops at once.

    Python gives signals to the main thread alone, so in any other thread only the deadline counts.
    """

    def __init__(self, deadline: float | None = None) -> None:
        """`deadline` is on the clock of time.monotonic."""
        super().__init__()
        self.deadline, self._signalled_at = deadline, 0.0
        self.signal: str | None = None

    def __enter__(self) -> Self:
        self.enter_context(stop_signals_go_to(self._note))
        return self

    def agreed_reason(self) -> str | None:
        """Returns why to stop now, if any rank has a reason. Every rank must ask at the same step."""
        overdue = self.deadline is not None and time.monotonic() > self.deadline
        own = self.signal or (DEADLINE if overdue else None)
        votes = all_reduce_sum(torch.tensor([int(reason == own) for reason in REASONS])).tolist()
        return next((reason for reason, count in zip(REASONS, votes, strict=True) if count), None)

    def _note(self, number: int, _: Any) -> None:
        name, now = signal.Signals(number).name, time.monotonic()
        if name == self.signal == CTRL_C and now - self._signalled_at > SECOND_CTRL_C_SECONDS:
            raise KeyboardInterrupt
        self.signal, self._signalled_at = name, now


def requeue() -> None:
    """Asks Slurm to run a batch job again, unless its owner has cancelled it: scancel sends SIGTERM too."""
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # One task's plain id is also that of the whole array.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        fields = _scontrol("show", "job", job).split()
        if "BatchFlag=0" not in fields and ("JobState=RUNNING" in fields or "Reason=TimeLimit" in fields):
            log.info("Requeueing Slurm job %s", job)
            _scontrol("requeue", job)
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip()
        log.warning("Could not requeue Slurm job %s (%s). Submit it again to go on.", job, cause)


def _scontrol(*arguments: str) -> str:
    return subprocess.run(["scontrol", *arguments], capture_output=True, text=True, check=True, timeout=60).stdout
