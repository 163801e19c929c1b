"""This process's place in a job of several, and how they talk. With one process every call is a no-op."""

from __future__ import annotations

import gc
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from detector.errors import DetectorError

if TYPE_CHECKING:
    import torch

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGHUP", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]
# A rank that dies is noticed at once, by its closed sockets. This bounds the wait for one that only hangs, and must
# outlast whatever one rank does alone, such as scoring COCO.
TIMEOUT = timedelta(minutes=30)
QUIET_WAIT_SECONDS = 20  # For the other ranks to start.

# The variables in which each launcher gives the number of processes, the rank, and the rank on this machine.
_TORCHRUN = ("WORLD_SIZE", "RANK", "LOCAL_RANK")
_SUBMITIT = ("SUBMITIT_LOCAL_NTASKS", "SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_LOCALID")
# Not SLURM_NTASKS, which is also set for a lone process that a job script starts without srun.
_SRUN = ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID")
_group_numbers = itertools.count()


class Process(NamedTuple):
    ranks: int = 1
    rank: int = 0
    local_rank: int = 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def cpus(self) -> int:
        """This process's share of the cores that the job was granted."""
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        environment = os.environ
        if "SLURM_CPUS_PER_TASK" in environment:
            usable = min(usable, int(environment["SLURM_CPUS_PER_TASK"]))
        elif "SLURM_CPUS_ON_NODE" in environment:
            tasks = -(-int(environment.get("SLURM_STEP_NUM_TASKS", 1)) // int(environment.get("SLURM_NNODES", 1)))
            usable = min(usable, int(environment["SLURM_CPUS_ON_NODE"]) // (1 if _typed_in_sruns_shell() else tasks))
        sharing = environment.get("LOCAL_WORLD_SIZE") or environment.get("SUBMITIT_LOCAL_NTASKS") or 1
        return max(usable // int(sharing), 1)


def current_process() -> Process:
    for names in (_TORCHRUN, _SUBMITIT) if _typed_in_sruns_shell() else (_TORCHRUN, _SUBMITIT, _SRUN):
        if all(name in os.environ for name in names):
            return Process(*(int(os.environ[name]) for name in names))
    return Process()


def _typed_in_sruns_shell() -> bool:
    """Under `srun -n 4 --pty bash`, a command has the variables of the first of four tasks, but runs alone.

    A real first task has them too, under `srun --pty python` or an srun within that shell. The difference is that the
    shell leads the terminal's session, and gives each typed command a process group of its own.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID") != "0":
        return False
    try:
        task = int(os.environ["SLURM_TASK_PID"])
        return os.getsid(task) == task != os.getpgrp()
    except (KeyError, ProcessLookupError):  # A container hides it.
        return True


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the job's other processes. Tensors on a GPU go by NCCL, and everything else by gloo."""
    process = current_process()
    if process.ranks == 1:
        yield
        return
    import torch
    import torch.distributed as dist

    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _first_host()
    job = os.environ.get("SUBMITIT_LOCAL_JOB_ID") or os.environ.get("SLURM_JOB_ID", "0")
    step = os.environ.get("SLURM_STEP_ID", "0")
    os.environ.setdefault("MASTER_PORT", str(15_000 + (int(job) * 16 + int(step)) % 15_000))
    torch.set_num_threads(min(torch.get_num_threads(), process.cpus))
    with _saying_if_slow(process):
        _join(process, "gloo")
    if device.type == "cuda":
        _refuse_shared_gpus(device)  # Before NCCL starts, as it would fail on them with an obscure error.
        _join(process, "cpu:gloo,cuda:nccl", device)
    yield
    dist.destroy_process_group()  # Not after an error: it could wait for a rank that is gone.
    gc.collect()  # DDP holds the group. If gloo's threads outlive the interpreter, they can abort the process.


def gather[Value](value: Value) -> list[Value]:
    """Returns every rank's value on every rank, so it is also a barrier."""
    ranks = current_process().ranks
    if ranks == 1:
        return [value]
    import torch.distributed as dist

    values: list[Any] = [None] * ranks
    dist.all_gather_object(values, value)
    return values


def all_reduce_sum(tensor: torch.Tensor) -> torch.Tensor:
    """Sums a tensor over the ranks, in place."""
    if current_process().ranks > 1:
        import torch.distributed as dist

        dist.all_reduce(tensor)
    return tensor


def broadcast_from_main(tensors: Iterable[torch.Tensor]) -> None:
    if current_process().ranks > 1:
        import torch.distributed as dist

        for tensor in tensors:
            dist.broadcast(tensor, src=0)


def _join(process: Process, backend: str, gpu: torch.device | None = None) -> None:
    """NCCL must be told its GPU. It ignores `set_device`, and guesses from LOCAL_RANK, which srun does not set."""
    import torch.distributed as dist

    number = next(_group_numbers)
    if number and dist.is_initialized():
        dist.destroy_process_group()  # The one before, which an error can leave open too.
    # Each group has keys of its own in the store, or it would find the addresses of the one before.
    store = dist.PrefixStore(f"group{number}", _store(process))
    dist.init_process_group(
        backend, store=store, rank=process.rank, world_size=process.ranks, timeout=TIMEOUT, device_id=gpu
    )


@contextmanager
def _saying_if_slow(process: Process) -> Iterator[None]:
    """Not through the log, which only the main rank writes to: that may be the one that is missing."""
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    message = (
        f"Rank {process.rank} is waiting for all {process.ranks} processes of its job to meet at {address}. If you "
        "meant to run only one, put WORLD_SIZE=1 RANK=0 LOCAL_RANK=0 before the command."
    )
    timer = threading.Timer(QUIET_WAIT_SECONDS, print, [message], {"file": sys.stderr})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@cache
def _store(process: Process) -> torch.distributed.Store:
    """Connects to the store where the ranks meet. It stays open, so that no rank can reach one that is closing."""
    import torch.distributed as dist

    return next(dist.rendezvous("env://", process.rank, process.ranks, timeout=TIMEOUT))[0]


def _refuse_shared_gpus(device: torch.device) -> None:
    """Compares UUIDs, because a scheduler may show each process a different GPU as cuda:0."""
    import torch

    properties = torch.cuda.get_device_properties(device)
    gpus = gather(f"{properties.name} ({properties.uuid}) on {socket.gethostname()}")
    for rank, name in enumerate(gpus):
        if gpus.index(name) < rank:
            raise DetectorError(
                f"Ranks {gpus.index(name)} and {rank} are on the same GPU, {name}. Start one process for each GPU "
                "(torchrun's --nproc-per-node, or Slurm's --ntasks-per-node), and give trainer.device no number."
            )


def _first_host() -> str:
    if int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) == 1:
        return "127.0.0.1"
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError) as error:  # Containers seldom have scontrol.
        raise DetectorError(f"Cannot find the job's first node ({error}). Set MASTER_ADDR to its name.") from None
