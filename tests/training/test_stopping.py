import os
import pty
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from detector.training.stopping import StopRequests
from detector.training.trainer import Trainer
from tests.helpers import exit_code, start, write


def test_in_another_thread_the_deadline_still_counts():
    def reason(deadline):
        with StopRequests(deadline) as stop:
            return stop.agreed_reason()

    with ThreadPoolExecutor(1) as pool:
        assert list(pool.map(reason, [None, 0])) == [None, "trainer.max_minutes"]


@pytest.mark.parametrize(("before", "reason"), [(signal.SIG_DFL, "SIGHUP"), (signal.SIG_IGN, None)], ids=["", "nohup"])
def test_a_hang_up_is_a_request_to_stop_except_under_nohup(before, reason):
    original = signal.signal(signal.SIGHUP, before)
    try:
        with StopRequests() as stop:
            signal.raise_signal(signal.SIGHUP)
            assert stop.agreed_reason() == reason
        assert signal.getsignal(signal.SIGHUP) == before
    finally:
        signal.signal(signal.SIGHUP, original)


def hang_up_at_step_3(connect):
    reader, writer = connect()
    for descriptor in (1, 2):
        os.dup2(writer, descriptor)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    learn = Trainer.learn

    def patched(trainer, *arguments):
        if trainer.step == 2:
            os.close(reader)
            signal.raise_signal(signal.SIGHUP)
        return learn(trainer, *arguments)

    Trainer.learn = patched


@pytest.mark.parametrize("connect", [pty.openpty, os.pipe], ids=["terminal", "pipe"])
def test_a_run_whose_terminal_is_gone_saves_and_is_not_requeued(connect, quick, tmp_path):
    write(tmp_path / "bin/scontrol", f"#!/bin/sh\ntouch {tmp_path}/asked\n").chmod(0o755)
    environment = {"SLURM_JOB_ID": "41", "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    arguments = *quick, "trainer.steps=9", "trainer.log_every=1", f"output_dir={tmp_path / 'run'}"
    prepare = partial(hang_up_at_step_3, connect)
    assert exit_code(start("train", *arguments, log=tmp_path / "log", environment=environment, prepare=prepare)) == 0
    assert torch.load(tmp_path / "run/last.pt")["about"]["step"] == 3
    assert "Stopped by SIGHUP" in (tmp_path / "run/train.log").read_text()
    assert not (tmp_path / "asked").exists()
