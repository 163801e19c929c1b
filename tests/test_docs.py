"""The examples in the docs, run as they are written."""

import json
import re
import shlex
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
import yaml

import detector
from tests.fitting.scenes import TINY, write_scenes
from tests.helpers import REPOSITORY, cli, mistake, write


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (REPOSITORY / "docs" / page).read_text())


def commands(word):
    """The verb and the arguments of each command on the page of extensions that has this word."""
    lines = [line for block in blocks("extending.md", "sh") for line in block.splitlines() if word in line]
    assert lines
    return [(verb.removesuffix(".py"), *arguments) for _, verb, *arguments in map(shlex.split, lines)]


@pytest.fixture
def mine(monkeypatch):
    """The page's files. Each block follows its path."""
    page = (REPOSITORY / "docs/extending.md").read_text()
    for path, block in re.findall(r"(?ms)^`(\S+)`:\n\n```\w+\n(.*?)^```", page):
        write(Path(path), block)
        monkeypatch.delitem(sys.modules, Path(path).stem, raising=False)
    monkeypatch.setattr(sys, "path", [*sys.path])


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_experiment(mine):
    ((verb, *arguments),) = commands("experiment=long")
    assert yaml.safe_load(cli(verb, *arguments, "--cfg", "job"))["trainer"]["steps"] == 2000


def test_transform(quick):
    ((verb, *arguments),) = commands("VerticalFlip")
    cli(verb, *arguments, *quick[1:], "trainer.steps=2", "output_dir=run")
    assert "albumentations.VerticalFlip" in Path("run/config.yaml").read_text()


def test_backbone(mine, quick):
    training, evaluation = commands("runs/plain")
    cli(*training, *quick[1:], "trainer.steps=20")
    cli(*evaluation, "output_dir=scored")
    assert metrics_of("scored")["voc_map"] == metrics_of("runs/plain")["voc_map"]
    assert "PlainNet is a class of your own" in mistake("eval", "checkpoint=runs/plain/last.pt")

    from plain_net import PlainNet

    predictor = detector.load("runs/plain/last.pt", backbone=PlainNet([8, 16], 16))
    stored = torch.load("runs/plain/last.pt")["weights"]["backbone.stages.0.0.weight"]
    assert torch.equal(predictor.model.backbone.stages[0][0].weight, stored)


def test_loss(mine, quick):
    ((verb, *arguments),) = commands("runs/giou")
    printed = cli(verb, *arguments, *quick[1:], "trainer.steps=30")
    first, *_, last = map(float, re.findall(r"giou ([\d.]+)", printed))
    assert last < first
    assert "giou_weight must be a number" in mistake(verb, *arguments[:-1], "model.loss.giou_weight=heavy")
    assert detector.load("runs/giou/last.pt").classes  # The loss is no part of the model, so its class is not needed.


def test_detector(mine, demo_data):
    training, export = commands("runs/centers")
    cli(*training, f"data.root={demo_data}", "trainer.steps=150")
    assert metrics_of("runs/centers")["voc07_map"] > 0.5
    cli(*export, "output_dir=shipped")
    assert onnxruntime.InferenceSession("shipped/model.onnx").get_outputs()[0].name == "boxes"
    cli("check", *training[1:-1], f"data.root={demo_data}")
    tuned = cli(*training[:-1], f"data.root={demo_data}", "checkpoint=runs/centers/last.pt", "trainer.steps=1")
    assert "Kept the outputs of" in tuned

    from centers import CenterHead

    assert detector.load("runs/centers/last.pt", head=CenterHead)(next(demo_data.rglob("*.jpg"))).names


def test_a_fault_in_a_users_module_is_shown_whole(mine, quick):
    write(Path("mine/plain_net.py"), "import torch\n\ndef widths():\n    return {}['wide']\n\nwidths()\n")
    message = mistake(*commands("runs/plain")[0], *quick[1:])
    assert "plain_net.py" in message and "line 4" in message and "KeyError: 'wide'" in message


@pytest.mark.parametrize("name", ["ssd300", "yolov2"])
def test_a_copied_model_file_has_the_same_settings(name):
    write(Path("mine/model/copy.yaml"), (REPOSITORY / f"configs/model/{name}.yaml").read_text())
    copied = cli("train", "--cfg", "job", "--config-dir", "mine", "model=copy")
    assert copied.replace("model: copy", f"model: {name}") == cli("train", "--cfg", "job", f"model={name}")


@pytest.mark.parametrize("own", ["backbone=plain", "model=ssd-giou", "model=centers"])
def test_each_example_is_fitted_as_our_own_parts_are(own, mine, tmp_path):
    data = write_scenes(tmp_path / "wide", size=(1280, 320), shape=(20, 36), images=(4, 2))
    short = "trainer.steps=1", "trainer.batch_size=2", "evaluation.report=false"
    ours = yaml.safe_load(cli("train", *TINY, data, "--cfg", "job"))
    run = detector.train("--config-dir", "mine", *TINY, data, *short, own)
    assert [run.settings["model"][key] for key in ("size", "window")] == [
        ours["model"][key] for key in ("size", "window")
    ]
    if own != "model=centers":
        assert run.settings["model"]["head"] == ours["model"]["head"] and run.settings["recipe"] == ours["recipe"]


def test_python_page(quick, monkeypatch):
    training, ssd, yolo, _tracking = blocks("python.md", "python")
    train = detector.train
    monkeypatch.setattr(detector, "train", lambda *overrides: train(*overrides, *quick[1:]), raising=False)
    exec(training, names := {})
    assert names["run"].metrics["step"] == 100 and names["scored"].checkpoint == names["run"].checkpoint

    for example in (ssd, yolo):
        torch.manual_seed(0)
        printed = []
        exec(example, {"print": printed.append})
        assert printed[0].tolist() == pytest.approx([0.1, 0.2, 0.5, 0.6], abs=0.01)


def test_every_link_between_pages_leads_somewhere():
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
