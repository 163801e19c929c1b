"""The job file and the set-up script, with stand-ins for srun and pip."""

import os
import shutil
import subprocess

import pytest

from tests.helpers import REPOSITORY, write


@pytest.mark.parametrize(
    ("granted", "nodes", "tasks", "cpus"),
    [
        ("GPUS_ON_NODE=1 CPUS_ON_NODE=12", 1, 1, 12),
        ("GPUS_ON_NODE=8 CPUS_ON_NODE=96 GPUS_PER_NODE=1", 1, 8, 12),  # --gres=gpu:8 beside the file's own request
        ("GPUS_ON_NODE=4 CPUS_ON_NODE=128 CPUS_PER_GPU=12", 1, 4, 32),  # --exclusive
        ("GPUS_ON_NODE=4 CPUS_ON_NODE=64 CPUS_PER_GPU=12 GPUS_PER_NODE=4 JOB_NUM_NODES=3", 3, 4, 12),
        ("GPUS_ON_NODE=1 CPUS_ON_NODE=12 NTASKS_PER_NODE=4", 1, 1, 12),
        ("JOB_GPUS=2,3 CPUS_ON_NODE=24", 1, 2, 12),  # An older Slurm
        ("CPUS_ON_NODE=8 NTASKS_PER_NODE=2", 1, 2, 4),  # No GPUs
    ],
)
def test_the_job_file_starts_a_rank_for_each_gpu(granted, nodes, tasks, cpus, tmp_path):
    write(tmp_path / "srun", '#!/bin/sh\nprintf "%s\\n" "$@" $SLURM_GPUS_PER_NODE $SLURM_CPUS_PER_GPU\n').chmod(0o755)
    environment = dict(f"SLURM_{setting}".split("=") for setting in granted.split())
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    command = ["bash", REPOSITORY / "scripts/train.sbatch", "data.root=my $set"]
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == [
        "--kill-on-bad-exit=1",
        *(f"--nodes={nodes}", f"--ntasks={nodes * tasks}", f"--ntasks-per-node={tasks}", f"--cpus-per-task={cpus}"),
        *(".venv/bin/python", "train.py", "data.root=my $set"),
    ]


def test_setup_installs_a_chosen_build_once_and_keeps_it(tmp_path):
    script = write(tmp_path / "scripts/setup.sh", (REPOSITORY / "scripts/setup.sh").read_text())
    shutil.copy(REPOSITORY / "setup.cfg", tmp_path)
    for name in ("pip", "python"):
        write(tmp_path / ".venv/bin" / name, '#!/bin/sh\necho "$@"\n').chmod(0o755)

    def calls(build, *extra):
        environment = os.environ | {"TORCH_BUILD": build}
        return subprocess.check_output(["bash", script, *extra], env=environment, text=True).splitlines()

    assert calls("") == ["-m pip install --editable ."]
    assert calls("") == []
    for build in ("cpu", "cu126"):
        first, _ = calls(build)
        assert f"--force-reinstall --index-url https://download.pytorch.org/whl/{build} torch>=" in first
        assert " torchvision>=" in first
        assert calls(build) == calls("") == []
    assert calls("", "dev") == ["-m pip install --editable .[dev]"]
    with pytest.raises(subprocess.CalledProcessError):
        calls("cuda 12")
