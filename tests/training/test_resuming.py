"""Runs that are killed, signalled or starved, in real processes."""

import json
import os
import resource
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detector.cli import train
from detector.training import acceleration, run_folder
from detector.training.trainer import Trainer
from tests.helpers import before_call, children_of, cli, exit_code, mistake, start, start_ranks, wait_for, write

KILLS = int(os.environ.get("DETECTOR_TEST_KILLS", 4))
SIZES = "+loader.multi_scale={_target_:detector.loading.sampler.MultiScale,every:2,ranges:[[0,64,96]]}"


def tensors_of(folder):
    last = torch.load(folder / "last.pt")
    best = torch.load(folder / "best.pt")
    scores = last["training"]["history"]["scores"]
    return last["weights"], last["training"]["learner"], best["weights"], best["about"]["step"], scores


def step_in(folder):
    return torch.load(folder / "last.pt")["about"]["step"] if (folder / "last.pt").exists() else 0


def die_inside_a_write(number, descriptor=None):
    if descriptor is None:
        return before_call(os, "fsync", number, partial(die_inside_a_write, number))
    os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
    return os.kill(os.getpid(), signal.SIGKILL)


def die_soon_after_step(number, seconds):
    signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    before_call(Trainer, "learn", number, lambda *_: signal.setitimer(signal.ITIMER_REAL, seconds))


@pytest.mark.parametrize("model", ["ssd300", "yolov2"])
def test_a_run_killed_again_and_again_ends_bit_for_bit_as_an_unbroken_one(model, quick, tmp_path):
    steps, rng, log = 12 * KILLS, np.random.default_rng(0), tmp_path / "log"
    arguments = [
        *quick,
        f"model={model}",
        f"trainer.steps={steps}",
        "trainer.checkpoint_every=2",
        "trainer.eval_every=8",
    ]
    arguments += [
        "trainer.log_every=1",
        *([SIZES] if model == "yolov2" else ["recipe.optimizer=muon", "loader.mosaic=0.5"]),
    ]
    unbroken = start("train", *arguments, f"output_dir={tmp_path / 'unbroken'}", log=tmp_path / "unbroken.log")
    arguments.append(f"output_dir={tmp_path / 'broken'}")
    for kill in range(KILLS):
        moment = int(rng.integers(2, 7))
        prepare = (
            partial(die_inside_a_write, moment)
            if kill % 2
            else partial(die_soon_after_step, moment, rng.uniform(0.001, 0.04))
        )
        assert exit_code(start("train", *arguments, log=log, prepare=prepare)) == -signal.SIGKILL, log.read_text()
    assert 0 < step_in(tmp_path / "broken") < steps
    assert exit_code(start("train", *arguments, "trainer.workers=1", log=log)) == exit_code(unbroken) == 0
    torch.testing.assert_close(tensors_of(tmp_path / "broken"), tensors_of(tmp_path / "unbroken"), atol=0, rtol=0)

    curves = [
        [
            (point.step, point.value)
            for point in EventAccumulator(str(tmp_path / run / "tensorboard")).Reload().Scalars("loss/total")
        ]
        for run in ("broken", "unbroken")
    ]
    assert curves[0] == curves[1]


@pytest.mark.slow
def test_a_run_resumed_on_three_ranks_ends_bit_for_bit_as_an_unbroken_one(quick, tmp_path):
    """With two ranks the order of a sum makes no difference."""
    arguments = *quick, "trainer.steps=3", "trainer.batch_size=6"
    for folder, more in [("unbroken", []), ("broken", ["trainer.max_minutes=1e-6"]), ("broken", [])]:
        ranks = start_ranks(3, "train", *arguments, *more, f"output_dir={folder}", log=tmp_path / "log")
        assert [exit_code(process) for process in ranks] == [0] * 3
    assert "Resuming from step 1" in (tmp_path / "log0").read_text()
    torch.testing.assert_close(tensors_of(Path("broken")), tensors_of(Path("unbroken")), atol=0, rtol=0)


def compile_every_run(failing_rank, failing_pass):
    """In a child process: compile=auto compiles, and on one rank the compiler fails."""
    from functorch.compile import nop
    from torch._dynamo.backends.common import aot_autograd

    def fail(*_):
        raise RuntimeError("Python.h: No such file or directory")

    compilers = {"fw_compiler": nop, "bw_compiler": nop}
    if int(os.environ["RANK"]) == failing_rank:
        compilers[failing_pass] = fail
    acceleration._worth_compiling = lambda *_: True
    torch.compile = partial(torch.compile, backend=aot_autograd(**compilers))


@pytest.mark.parametrize(("rank", "failing_pass"), [(0, "fw_compiler"), (1, "bw_compiler")])
@pytest.mark.slow
def test_when_one_rank_cannot_compile_all_go_on_eagerly(rank, failing_pass, quick, tmp_path):
    arguments, prepare = [*quick, "model=yolov2", "trainer.steps=2"], partial(compile_every_run, rank, failing_pass)
    for folder, hook in [("fallen-back", prepare), ("eager", None)]:
        ranks = start_ranks(2, "train", *arguments, f"output_dir={folder}", log=tmp_path / "log", prepare=hook)
        assert [exit_code(process) for process in ranks] == [0, 0], (tmp_path / "log1").read_text()
    assert "goes on eagerly" in (log := Path("fallen-back/train.log").read_text())
    assert "Python.h" in log
    torch.testing.assert_close(tensors_of(Path("fallen-back")), tensors_of(Path("eager")), atol=0, rtol=0)


def require_that_gloo_stops():
    """In a child process. Compiling is cheap, and keeps as much alive as the real compiler does."""
    main = train.main

    def checked(command):
        result = main(command)
        assert not [path for path in Path("/proc/self/task").glob("*/comm") if "gloo" in path.read_text()]
        return result

    train.main, torch.compile = checked, partial(torch.compile, backend="aot_eager")


@pytest.mark.parametrize("compile", ["false", "true"])
@pytest.mark.slow
def test_no_thread_of_the_group_is_left_to_abort_the_exit(compile, quick, tmp_path):
    arguments = *quick, "trainer.steps=2", "trainer.max_minutes=1e-6", f"trainer.compile={compile}", "output_dir=run"
    ranks = start_ranks(2, "train", *arguments, log=tmp_path / "log", prepare=require_that_gloo_stops)
    assert [exit_code(process) for process in ranks] == [0, 0], (tmp_path / "log1").read_text()


def endless(quick, folder):
    return [*quick, "trainer.steps=100000", "trainer.checkpoint_every=3", f"output_dir={folder}"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGUSR2, 0), (signal.SIGINT, 130)])
def test_a_signal_to_every_process_saves_and_exits(number, code, quick, tmp_path):
    process = start("train", *endless(quick, tmp_path), "trainer.workers=1", log=tmp_path / "log")
    wait_for((tmp_path / "last.pt").exists)
    for pid in [*children_of(process), process.pid]:
        os.kill(pid, number)
    assert exit_code(process) == code
    assert f"Stopped by {number.name} at step {step_in(tmp_path)}." in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("state", "requeued"), [("RUNNING Reason=None", True), ("COMPLETING Reason=None", False)])
def test_a_deadline_under_slurm_requeues_unless_the_job_was_cancelled(state, requeued, quick, tmp_path):
    write(tmp_path / "bin/scontrol", f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\necho JobState={state}\n').chmod(0o755)
    environment = {"SLURM_JOB_ID": "41", "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    for step in (1, 2):  # With no output_dir, the requeued job finds its folder by its id.
        process = start("train", *quick, "trainer.max_minutes=1e-6", log=tmp_path / "log", environment=environment)
        assert exit_code(process) == 0
        (folder,) = Path("runs").iterdir()
        assert step_in(folder) == step
    assert ("requeue 41" in (tmp_path / "calls").read_text()) == requeued


def fill_the_disk_at_step(number):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before_call(Trainer, "learn", number, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))


def test_a_full_disk_ends_the_job_and_leaves_the_last_checkpoint_whole(quick, tmp_path):
    process = start("train", *endless(quick, tmp_path), log=tmp_path / "log", prepare=partial(fill_the_disk_at_step, 9))
    assert exit_code(process) == 1
    assert "Error: The disk is full" in (tmp_path / "log").read_text()
    assert step_in(tmp_path) in (3, 6)
    assert not list(tmp_path.glob("*.part"))


def test_a_dead_loader_worker_ends_the_job_with_its_cause(quick, tmp_path):
    process = start("train", *endless(quick, tmp_path), "trainer.workers=1", log=tmp_path / "log")
    wait_for((tmp_path / "last.pt").exists)
    os.kill(children_of(process)[0], signal.SIGKILL)
    assert exit_code(process) == 1
    assert "Error: A loader worker died" in (tmp_path / "log").read_text()


def run_out_of_memory_at_the_largest_size():
    from detector.models.detector import Detector

    def allocate(_, images):
        if images.shape[1] == 96:
            torch.empty(1 << 50)

    forward = Detector.forward
    Detector.forward = lambda *arguments: allocate(*arguments) or forward(*arguments)


def test_the_largest_size_is_tried_before_the_first_step(quick, tmp_path):
    sizes = SIZES.replace("[[0,64,96]]", "[[0,64,64],[0.9,96,96]]")
    arguments = *endless(quick, tmp_path), "model=yolov2", sizes
    assert (
        exit_code(start("train", *arguments, log=tmp_path / "log", prepare=run_out_of_memory_at_the_largest_size)) == 1
    )
    assert "raise trainer.accumulation" in (tmp_path / "log").read_text()


def test_a_killed_rank_ends_the_job_and_one_process_goes_on(quick, tmp_path):
    survivor, victim = start_ranks(2, "train", *endless(quick, tmp_path), log=tmp_path / "log")
    wait_for((tmp_path / "last.pt").exists)
    victim.kill()
    assert exit_code(survivor, seconds=60) == 1
    assert "Error on rank 0: Lost contact" in (tmp_path / "log0").read_text()
    step = step_in(tmp_path)
    assert f"Resuming from step {step}" in cli("train", *endless(quick, tmp_path), "trainer.max_minutes=1e-6")


def test_a_signal_to_one_rank_stops_all_in_the_one_folder(quick, tmp_path):
    ranks = start_ranks(2, "train", *endless(quick, "null"), log=tmp_path / "log")
    wait_for(lambda: list(Path().glob("runs/*/last.pt")))
    ranks[1].terminate()
    assert [exit_code(process) for process in ranks] == [0, 0]
    (folder,) = Path("runs").iterdir()
    assert f"Stopped by SIGTERM at step {step_in(folder)}" in (tmp_path / "log0").read_text()
    assert "step" not in (tmp_path / "log1").read_text()


def test_ranks_train_to_the_figures_that_eval_gives_on_any_number_of_them(quick, tmp_path):
    ranks = start_ranks(2, "train", *quick, "trainer.steps=40", f"output_dir={tmp_path}", log=tmp_path / "log")
    assert [exit_code(process) for process in ranks] == [0, 0]
    expected = json.loads((tmp_path / "metrics.json").read_text())
    assert expected.pop("step") == 40
    assert (expected["images"], expected["voc_map"] > 0) == (11, True)
    for number in (1, 2, 3):
        folder = tmp_path / f"on{number}"
        ranks = start_ranks(
            number, "eval", f"checkpoint={tmp_path / 'last.pt'}", f"output_dir={folder}", log=folder.with_suffix(".log")
        )
        assert [exit_code(process) for process in ranks] == [0] * number
        assert json.loads((folder / "metrics.json").read_text()) == expected


def test_a_stored_run_is_never_harmed_and_can_be_made_longer(quick, tmp_path, monkeypatch):
    arguments = *quick, f"output_dir={tmp_path / 'run'}"
    cli("train", *arguments, "trainer.steps=4")
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}

    assert "is finished" in cli("train", *arguments, "trainer.steps=4")
    assert "seed was 0, and is now 1" in mistake("train", *arguments, "trainer.steps=4", "seed=1")
    assert "data (training) was 24 images" in mistake("train", *arguments, "trainer.steps=4", "data.train_images=5")
    assert "only be made longer" in mistake("train", *arguments, "trainer.steps=3")
    assert "overwritten" in mistake("eval", f"checkpoint={tmp_path / 'run/best.pt'}", arguments[-1])
    monkeypatch.setattr(run_folder, "LOCK_WAIT_SECONDS", 0.1)
    with FileLock(tmp_path / "run/.lock"):
        assert "Another job" in mistake("train", *arguments, "trainer.steps=9")
    assert {path: path.read_bytes() for path in before} == before

    assert "Resuming from step 4" in cli("train", *arguments, "trainer.steps=6")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["step"] == step_in(tmp_path / "run") == 6
    truncated = write(tmp_path / "run/last.pt", before[tmp_path / "run/last.pt"][:100_000])
    assert "cut short" in mistake("train", *arguments, "trainer.steps=9")
    assert truncated.stat().st_size == 100_000


def test_a_loss_that_stays_not_finite_stops_the_run(quick, tmp_path):
    arguments = *quick, "trainer.lr=1e30", "trainer.steps=100", "trainer.checkpoint_every=5", f"output_dir={tmp_path}"
    assert "lower trainer.lr" in mistake("train", *arguments)
    assert all(tensor.isfinite().all() for tensor in torch.load(tmp_path / "last.pt")["weights"].values())
