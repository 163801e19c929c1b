import os
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from detector.errors import DetectorError
from detector.runtime import ranks
from detector.runtime.ranks import gather, process_group
from tests.helpers import PROCESSES, exit_code, free_port, rank_environment, write


def _as_rank(function, environment):
    os.environ.update(environment)
    function(int(environment["RANK"]))


def run_ranks(function, count, **more):
    port = free_port()
    environments = [rank_environment(rank, count, port) | more for rank in range(count)]
    if more:
        server = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)  # noqa: F841
    processes = [PROCESSES.Process(target=_as_rank, args=(function, environment)) for environment in environments]
    for process in processes:
        process.start()
    assert [exit_code(process, 60) for process in processes] == [0] * count


def join_again_and_again(rank):
    for number in range(4):
        with suppress(DetectorError), process_group(torch.device("cpu")):
            assert gather(10 * number + rank) == [10 * number, 10 * number + 1]
            if number == 1:
                raise DetectorError


@pytest.mark.parametrize("more", [{}, {"TORCHELASTIC_USE_AGENT_STORE": "True"}], ids=["own store", "torchrun's"])
def test_a_process_can_join_one_group_after_another_even_after_an_error(more):
    run_ranks(join_again_and_again, 2, **more)


def share_a_card(rank):
    start = dist.init_process_group
    dist.init_process_group = lambda _, **options: start("gloo", **options)
    cards = "abc"
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="H100", uuid=cards[rank])
    with process_group(torch.device("cuda", 0)):
        pass
    cards = "abb"
    refusal = pytest.raises(DetectorError, match=r"Ranks 1 and 2 are on the same GPU, H100 \(b\)")
    with refusal, process_group(torch.device("cuda", 0)):
        pass


def test_two_ranks_on_one_card_are_refused_on_every_rank():
    run_ranks(share_a_card, 3)


def test_several_nodes_meet_on_the_first(tmp_path, monkeypatch):
    for name, value in {"PATH": str(tmp_path), "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": "n[7-8]"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(DetectorError, match="Set MASTER_ADDR"):
        ranks._first_host()
    write(tmp_path / "scontrol", '#!/bin/sh\n[ "$*" = "show hostnames n[7-8]" ] && echo n7 && echo n8\n').chmod(0o755)
    assert ranks._first_host() == "n7"
