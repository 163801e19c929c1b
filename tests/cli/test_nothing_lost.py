"""No verb overwrites what it did not make, and no file or move costs a run."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

import detector
from detector.training import scoring
from detector.training.trainer import Trainer
from tests.helpers import cli, mistake, write
from tests.inference.test_outputs import disk_full_at
from tests.training.stored_data import write_squares

SMALL = "data=custom", "backbone=tiny", "model=yolov2", "model.size=64", "model.head.channels=8", "trainer.workers=0"
SMALL += ("trainer.batch_size=2", "trainer.device=cpu")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    write_squares(folder / "set")
    return detector.train(*SMALL, f"data.root={folder / 'set'}", "trainer.steps=2", f"output_dir={folder / 'run'}")


@pytest.fixture
def run(stored_run):
    write_squares(Path("set"))
    return shutil.copytree(stored_run.folder, Path("run"))


@pytest.mark.parametrize("more", [[], ["checkpoint=run/best.pt"]], ids=["afresh", "from itself"])
def test_a_folder_with_only_a_best_checkpoint_is_not_trained_over(more, run):
    (run / "last.pt").unlink()
    before = contents(run)
    assert "best.pt would be overwritten" in mistake("train", *SMALL, "data.root=set", *more, "output_dir=run")
    assert contents(run) == before


@pytest.mark.parametrize(
    "command",
    [
        ["check", *SMALL, "data.root=set"],
        ["eval", "checkpoint=run/best.pt"],
        ["eval", "detections=run/results.json", "data=custom", "data.root=set"],
    ],
    ids=["check", "eval", "eval of files"],
)
@pytest.mark.parametrize("has_last", [True, False])
def test_other_verbs_leave_a_runs_files_alone(command, has_last, run):
    if not has_last:
        (run / "last.pt").unlink()
    before = contents(run)
    assert "would be overwritten" in mistake(*command, "output_dir=run")
    assert contents(run) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["train", *SMALL, "data.root=set"], "config.yaml"),
        (["train", *SMALL, "data.root=set"], "results/notes.txt"),
        (["check", *SMALL, "data.root=set"], "samples.jpg"),
        (["anchors", *SMALL, "data.root=set"], "anchors.json"),
        (["eval", "checkpoint=run/last.pt"], "report.html"),
        (["predict", "checkpoint=run/last.pt", "source=run/samples.jpg"], "detections.json"),
        (["export", "checkpoint=run/last.pt"], "model.onnx"),
    ],
)
def test_a_users_file_is_never_replaced(command, name, run):
    write(Path("mine", name), "mine")
    assert f"mine/{name.partition('/')[0]} was not made by" in mistake(*command, "output_dir=mine")
    assert contents("mine") == {Path("mine", name): b"mine"}


@pytest.mark.parametrize("folder", ["set", "set/train"])
def test_a_data_set_is_not_an_output_folder(folder, run):
    before = contents("set")
    assert "inside the data set" in mistake("train", *SMALL, "data.root=set", f"output_dir={folder}")
    assert contents("set") == before


@pytest.mark.parametrize("data", ["voc", "coco"])
def test_nothing_is_downloaded_into_a_users_set_when_data_custom_is_forgotten(data, run):
    before = contents("set")
    assert "add data=custom" in mistake("train", f"data={data}", "data.root=set", "data.mirror=nowhere")
    assert contents("set") == before


def test_a_verb_may_repeat_itself_but_a_failure_keeps_the_good_result(run):
    command = "predict", "checkpoint=run/last.pt", "output_dir=found"
    for _ in range(2):
        cli(*command, "source=run/samples.jpg")
    before = contents("found")
    assert "could not be read" in mistake(*command, f"source={write(Path('bad.jpg'), 'no image')}")
    assert contents("found") == before


@pytest.mark.parametrize("command", [["check", *SMALL, "data.root=set"], ["eval", "checkpoint=run/last.pt"]])
def test_a_full_disk_leaves_the_earlier_pictures_whole(command, run):
    cli(*command, "output_dir=out")
    before = contents("out")
    with disk_full_at(max(map(len, before.values())) // 2):
        assert "The disk is full" in mistake(*command, "output_dir=out")
    assert contents("out") == before


def test_an_evaluation_leaves_no_pictures_of_an_earlier_one(run):
    cli("eval", "checkpoint=run/last.pt", "output_dir=out")
    cli(
        "eval",
        "detections=out/results.json",
        "data=custom",
        "data.root=set",
        "evaluation.report=false",
        "output_dir=out",
    )
    assert {path.suffix for path in Path("out").glob("[!.]*.*")} == {".json"}


def test_metrics_appear_only_when_the_run_is_complete(run, monkeypatch):
    def fail(*_, **__):
        raise detector.DetectorError("the report failed")

    with monkeypatch.context() as patch:
        patch.setattr(scoring, "write_evaluation", fail)
        assert "the report failed" in mistake("train", "output_dir=run", "trainer.steps=3")
    assert not (run / "metrics.json").exists()
    assert detector.train("output_dir=run").metrics["step"] == 3


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["train/0.png", "val/6.png"], None),
        (["train/*.png"], "in a row cannot be"),
        (["test/*.png"], "3 of the 3 images"),
    ],
)
def test_images_that_go_bad_during_a_run_do_not_cost_it(patterns, expected, run, monkeypatch):
    learn, before = Trainer.learn, contents("set")
    images = [path for pattern in patterns for path in Path("set").glob(pattern)]

    def spoil(trainer, batch):
        for path in images if trainer.step == 0 else []:
            path.write_bytes(b"gone")
        learn(trainer, batch)

    monkeypatch.setattr(Trainer, "learn", spoil)
    command = "train", *SMALL, "data.root=set", "trainer.steps=8", "loader.memory_share=0", "output_dir=new"
    if expected is None:
        printed = cli(*command)
        assert all(path.name in printed for path in images)
    else:
        assert expected in mistake(*command)
        for path, content in before.items():
            path.write_bytes(content)
        assert "Resuming from step" in cli(*command)
    assert Path("new/metrics.json").exists()


def test_a_fine_tuning_run_resumes_after_its_source_and_its_data_have_moved(run):
    command = "checkpoint=run/best.pt", "data=custom", "data.root=set", "trainer.batch_size=2", "output_dir=tuned"
    assert detector.train(*command, "trainer.steps=3", "trainer.max_minutes=1e-6").stopped_by == "trainer.max_minutes"
    settings = yaml.safe_load(Path("tuned/config.yaml").read_text())
    assert (settings["choices"]["backbone"], settings["model"]["size"]) == ("tiny", [64, 64])

    shutil.rmtree(run)
    assert "Resuming from step 1" in cli("train", *command, "trainer.max_minutes=1e-6")
    Path("set").rename("moved")
    assert f"no longer in {Path('set').absolute()}" in mistake("eval", "checkpoint=tuned/last.pt")
    resumed = detector.train("output_dir=tuned", "data.root=moved")
    assert resumed.metrics["step"] == torch.load(resumed.checkpoint)["about"]["step"] == 3
