"""trainer.minutes, on a clock that only steps and scored images move."""

from types import SimpleNamespace

import pytest
import torch

import detector
from detector.inference.backends import TorchBackend
from detector.training import pace, scoring, trainer
from detector.training.trainer import Trainer
from tests.helpers import cli, mistake

STEP, IMAGE = 20, 1  # seconds


@pytest.fixture
def clock(monkeypatch):
    """It starts at the real time, which is what a command notes as its start."""
    real, clock = pace.time.monotonic, SimpleNamespace(elapsed=0)

    def ticking(owner, name, seconds):
        original = getattr(owner, name)

        def timed(*arguments):
            clock.elapsed += seconds
            return original(*arguments)

        monkeypatch.setattr(owner, name, timed)

    ticking(Trainer, "learn", STEP)
    ticking(TorchBackend, "__call__", IMAGE)
    steps_until = pace.steps_until

    def from_now(deadline, *arguments):
        clock.start = deadline - 60 * arguments[0].settings.minutes
        return steps_until(deadline, *arguments)

    clock.start = real()
    monkeypatch.setattr("detector.training.train.steps_until", from_now)
    for module in (pace, scoring, trainer):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.start + clock.elapsed))
    return clock


def weights_of(folder):
    return torch.load(folder / "last.pt")["weights"]


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_run_fills_its_minutes_and_equals_one_of_as_many_steps(optimizer, clock, quick):
    arguments = *quick, f"recipe.optimizer={optimizer}", "trainer.eval_every=4", "evaluation.report=false"
    timed = detector.train(*arguments, "trainer.minutes=7")
    assert 7 * 60 - STEP - 11 * IMAGE - 3 <= clock.elapsed <= 7 * 60
    steps = timed.settings["trainer"]["steps"]
    assert timed.metrics["step"] == steps > 8
    counted = detector.train(*arguments, f"trainer.steps={steps}")
    torch.testing.assert_close(weights_of(timed.folder), weights_of(counted.folder), rtol=0, atol=0)


def test_the_same_command_resumes_with_the_steps_that_were_stored(clock, quick, tmp_path):
    arguments = *quick, "evaluation.report=false", f"output_dir={tmp_path / 'run'}"
    stopped = detector.train(*arguments, "trainer.minutes=4", "trainer.max_minutes=1e-9")
    assert stopped.stopped_by
    assert "trainer.minutes was 4" in mistake("train", *arguments, "trainer.minutes=5")
    assert detector.train(*arguments, "trainer.minutes=4").metrics["step"] == stopped.settings["trainer"]["steps"]


def test_impossible_lengths_are_refused(clock, quick, tmp_path):
    assert "only one of" in mistake("train", *quick, "trainer.minutes=1", "trainer.steps=5")
    assert "no time to train" in mistake("train", *quick, "trainer.minutes=1", f"output_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()


def test_a_long_run_says_how_long_it_will_take(clock, quick):
    printed = cli("train", *quick, "trainer.steps=18", "trainer.eval_every=18", "evaluation.report=false")
    assert "will take about 4 minutes" in printed  # 12 more steps and 11 images.
