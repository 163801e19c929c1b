"""Worker processes, started as they are for users: nothing here chooses a start method unless it plays macOS."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial
from multiprocessing import active_children
from pathlib import Path

import pytest
import torch

from detector.inference.backends import TorchBackend
from detector.loading.loader import Loader
from detector.runtime import parallel, ranks
from tests.helpers import (
    PROCESSES,
    REPOSITORY,
    before_call,
    children_of,
    cli,
    exit_code,
    start,
    wait_for,
    write,
    write_picture,
)
from tests.training.stored_data import write_squares

AS_ON_MACOS = 'import multiprocessing\nmultiprocessing.set_start_method("spawn", force=True)\n'


def run_script(text):
    return subprocess.run([sys.executable, write(Path("mine.py"), text)], capture_output=True, text=True, timeout=120)


def readme_example():
    """Shortened, with two workers, and with so few files to a task that reading the labels takes processes too."""
    write_squares(Path("my-folder"))
    write_picture(Path("street.jpg"))
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", (REPOSITORY / "README.md").read_text())
    assert "__main__" not in example
    short = '"backbone=tiny", "trainer.steps=2", "trainer.workers=2", "evaluation.batch_size=1", "data=custom"'
    start = 'print("imported")\nfrom detector.runtime import parallel\nparallel.FILES_PER_TASK = 1\n'
    return start + example.replace('"data=custom"', short)


def test_the_readmes_example_runs_once_as_a_plain_script():
    result = run_script(readme_example())
    assert (result.returncode, result.stderr) == (0, "")
    assert (result.stdout.count("imported"), "with 2 loader workers" in result.stdout) == (1, True)
    (folder,) = Path("runs").iterdir()
    assert (folder / "metrics.json").exists()


def test_where_workers_are_spawned_a_missing_guard_is_named_before_anything_is_written():
    result = run_script(AS_ON_MACOS + readme_example().replace("FILES_PER_TASK = 1", "FILES_PER_TASK = 1000"))
    assert result.stderr.count("Traceback") == 1
    assert re.search(r'DetectorError: .*mine\.py.*if __name__ == "__main__":', result.stderr)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_spawned_workers_start_once_for_all_evaluations_and_change_no_figure(quick):
    arguments = [*quick, "trainer.steps=4", "trainer.eval_every=1", "evaluation.report=false"]
    call = f"detector.train(*{arguments}, 'trainer.workers=1', 'output_dir=spawned')"
    result = run_script(f"{AS_ON_MACOS}import detector\nprint('imported')\nif __name__ == '__main__':\n    {call}")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("imported") == 4  # The script, the trial, one worker to train and one to evaluate.
    cli("train", *arguments, "trainer.workers=0", "output_dir=alone")
    spawned, alone = (torch.load(f"{name}/last.pt") for name in ("spawned", "alone"))
    torch.testing.assert_close(spawned["weights"], alone["weights"], atol=0, rtol=0)
    assert spawned["training"]["history"]["scores"] == alone["training"]["history"]["scores"]


def test_a_loader_shares_its_data_set_keeps_its_workers_and_ends_them_after_an_error():
    class Unpicklable:
        def __getitem__(self, key):
            return os.getpid(), 6 // key

    keys, others, threads = [1, 2, 3], set(active_children()), set(threading.enumerate())
    with closing(Loader(Unpicklable(), keys, workers=2)) as loader:
        first, workers = list(loader), set(active_children()) - others
        assert [quotient for _, quotient in first] == [6, 3, 2]
        assert {pid for pid, _ in first} == {worker.pid for worker in workers}
        assert list(loader) == first
        keys[1] = 0
        with pytest.raises(ZeroDivisionError) as still_held:  # noqa: F841
            list(loader)
    assert [worker.is_alive() for worker in workers] == [False, False]
    assert set(threading.enumerate()) <= threads


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def assert_its_workers_end_when_it_is_killed(process, count):
    wait_for(lambda: len(children_of(process)) == count)
    workers = children_of(process)
    process.kill()
    wait_for(lambda: not any(map(is_running, workers)), seconds=20)


def test_no_loader_worker_outlives_a_killed_run(quick, tmp_path):
    arguments = *quick, "trainer.steps=100000", "trainer.eval_every=2", "trainer.workers=2", "evaluation.batch_size=4"
    assert_its_workers_end_when_it_is_killed(start("train", *arguments, log=tmp_path / "log"), 4)


def parse_files_slowly():
    ranks.Process.cpus = 2
    list(parallel.map_files(time.sleep, [0.1] * 4 * parallel.FILES_PER_TASK))


def test_no_parsing_worker_outlives_a_killed_command():
    (process := PROCESSES.Process(target=parse_files_slowly)).start()
    assert_its_workers_end_when_it_is_killed(process, 2)


def signal_the_group_in_the_middle_of_an_evaluation(number):
    os.setpgid(0, 0)
    before_call(TorchBackend, "__call__", 3, lambda *_: os.killpg(0, number))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_to_the_whole_job_lets_an_evaluation_finish(number, code, quick, tmp_path):
    arguments = *quick, "trainer.steps=9", "trainer.eval_every=3", "trainer.workers=2", "evaluation.batch_size=1"
    prepare = partial(signal_the_group_in_the_middle_of_an_evaluation, number)
    process = start("train", *arguments, "output_dir=run", log=tmp_path / "log", prepare=prepare)
    assert exit_code(process) == code, (tmp_path / "log").read_text()
    assert f"Stopped by {number.name} at step 3" in (tmp_path / "log").read_text()
    assert [score["step"] for score in torch.load("run/last.pt")["training"]["history"]["scores"]] == [3]
