"""What earlier releases stored opens, predicts and resumes as it did for them."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import detector
from tests.helpers import REPOSITORY, cli, golden, mistake, write
from tests.training.stored_data import scene, write_squares

STORED = {
    f"runs-{release}/{name}": record
    for release in ("0.1.0", "0.2.0", "0.3.0")
    for name, record in golden(f"runs-{release}/runs.json").items()
}
RUNS = [name for name in STORED if "command" in STORED[name]]


def path_of(name):
    return REPOSITORY / f"tests/golden/{name}.pt"


def command_of(name):
    """Puts the run in place. The checkpoint that a fine-tuning run started from is gone."""
    write(Path("run/last.pt"), path_of(name).read_bytes())
    write_squares(Path("squares"))
    return [*STORED[name]["command"].split(), "output_dir=run"]


def kernels(checkpoint):
    weights = checkpoint["training"]["learner"]["raw_weights"] or checkpoint["weights"]
    return torch.cat([tensor.flatten() for tensor in weights.values() if tensor.ndim == 4])


@pytest.mark.parametrize("name", STORED)
def test_it_predicts_the_same_boxes(name):
    found, expected = (
        detector.load(path_of(name), threshold=0, device="cpu", precision="fp32")(scene(0)[0]),
        STORED[name]["prediction"],
    )
    np.testing.assert_allclose(found.scores[:3], expected["scores"], rtol=1e-4)
    for box, label in zip(expected["boxes"], expected["names"], strict=True):  # Nearly equal scores may swap places.
        assert label in [found.names[row] for row in np.flatnonzero(abs(found.boxes - box).max(axis=1) < 0.01)]


@pytest.mark.parametrize("whole_command", [True, False])
@pytest.mark.parametrize("name", RUNS)
def test_it_takes_the_step_that_its_release_would_have(name, whole_command):
    """One step only: over several, a processor's rounding grows. The update's length tells the recipes apart."""
    command = command_of(name)
    if not whole_command:
        command = [word for word in command if word.startswith(("output_dir", "data.root", "trainer.precision"))]
    cli("train", *command, "trainer.steps=4")
    before, after = torch.load(path_of(name)), torch.load("run/last.pt")
    # How OpenCV rounds pixels depends on the processor. That moves the published YOLOv2's loss by up to 1.2%.
    tolerance = 0.025 if name.endswith("/yolov2") else 0.003
    assert after["training"]["history"]["losses"][-1]["total"] == pytest.approx(STORED[name]["loss"], rel=tolerance)
    assert (kernels(after) - kernels(before)).norm() == pytest.approx(STORED[name]["update_norm"], rel=0.03)
    assert "is finished" in cli("train", "output_dir=run")


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("runs-0.1.0/yolov2", "model=ssd300", "has model=yolov2"),
        ("runs-0.1.0/finetune", "recipe.lr=0.5", "recipe.lr was 0.0002"),
    ],
)
def test_a_typed_change_is_refused(name, change, expected):
    assert expected in mistake("train", *command_of(name), change, "trainer.steps=6")


def test_a_stored_fine_tuning_run_names_its_real_architecture_and_keeps_its_splits():
    printed = cli("train", *command_of("runs-0.2.0/fine-tuned"), "trainer.steps=4")
    assert "8 images" in printed  # It began when val was trained on.
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (settings["model"]["size"], settings["backbone"]["_target_"].rpartition(".")[2]) == (64, "TinyNet")


def test_a_stored_best_checkpoint_is_scored_fine_tuned_and_exported():
    shutil.copy(path_of("runs-0.2.0/best"), "best.pt")
    write_squares(Path("squares"))
    assert detector.evaluate("checkpoint=best.pt").metrics["images"] == 4
    run = detector.train("checkpoint=best.pt", "data=custom", "data.root=squares", "trainer.steps=1")
    assert run.settings["model"]["neck"]["channels"]
    old, new = (detector.load(path).model.backbone.stages[0].state_dict() for path in ("best.pt", run.checkpoint))
    torch.testing.assert_close(new, old)  # The first stage is frozen.
    run = detector.train("checkpoint=best.pt", "data=custom", "data.root=squares", "trainer.steps=1", "fit=false")
    assert run.settings["model"]["head"]["channels"] == 4
    assert "model.weights" in cli("export", "checkpoint=best.pt", "format=darknet")


def test_the_old_rule_for_splits_becomes_named_splits():
    cli("train", *command_of("runs-0.2.0/fine-tuned"), "trainer.steps=4")
    data = torch.load("run/last.pt")["settings"]["data"]
    assert (data["train"], data["val"], data["eval"]) == (["train", "val"], "test", "test")
    assert "split_rule" not in data


def test_a_run_whose_data_now_reads_otherwise_gives_the_command_that_carries_on():
    command = command_of("runs-0.2.0/fine-tuned")
    Path("squares/train/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    message = mistake("train", *command, "trainer.steps=4")
    assert "data.train=" in message
    assert "Starting from" in cli(*shlex.split(message.splitlines()[-1])[1:], "trainer.steps=1")


def test_a_users_own_model_pt_in_a_stored_run_is_not_overwritten():
    command = command_of("runs-0.2.0/fine-tuned")
    write(Path("run/model.pt"), "mine")
    assert "model.pt was not made by `train`" in mistake("train", *command, "trainer.steps=4")
