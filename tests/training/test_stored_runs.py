"""Runs that an earlier release stored go on as that release would have taken them."""

from pathlib import Path

import pytest
import torch

from tests.helpers import REPOSITORY, cli, golden, mistake, write

STORED = golden("runs-0.1.0/runs.json")


def command_of(name):
    write(Path("run/last.pt"), (REPOSITORY / f"tests/golden/runs-0.1.0/{name}.pt").read_bytes())
    return "train", *STORED["common"], *STORED["runs"][name]["overrides"], "output_dir=run"


@pytest.mark.parametrize("name", STORED["runs"])
def test_the_same_command_goes_on_with_the_recipe_that_the_run_began_with(name):
    command = command_of(name)
    assert "and keeps it" in cli(*command, "trainer.steps=6")
    losses = [point["total"] for point in torch.load("run/last.pt")["training"]["history"]["losses"]]
    assert losses == pytest.approx(STORED["runs"][name]["losses"], rel=1e-3)
    assert "is finished" in cli(*command, "trainer.steps=6")


@pytest.mark.parametrize(("name", "change"), [("yolov2", "recipe=paper"), ("finetune", "recipe.lr=0.5")])
def test_a_typed_change_is_still_refused(name, change):
    assert "recipe.lr was" in mistake(*command_of(name), change, "trainer.steps=6")
