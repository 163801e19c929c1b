import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import detector
from detector.models.backbones.darknet import TinyNet
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.runtime.ranks import current_process
from tests.datasets import exports
from tests.helpers import REPOSITORY, cli, mistake, model_of, write


def read_json(path):
    return json.loads(path.read_text())


def test_the_demo_learns_and_eval_repeats_its_figures(demo_run, tmp_path):
    trained = read_json(demo_run / "metrics.json")
    assert trained["voc07_map"] >= 0.8
    del trained["step"]
    assert "triangle" in cli("eval", f"checkpoint={demo_run / 'last.pt'}", f"output_dir={tmp_path}")
    assert read_json(tmp_path / "metrics.json") == trained
    data = "data=shapes", f"data.root={yaml.safe_load((demo_run / 'config.yaml').read_text())['data']['root']}"
    for results in ("results", "results.json"):
        cli("eval", f"detections={tmp_path / results}", *data, f"output_dir={tmp_path / 'again'}")
        again = read_json(tmp_path / "again/metrics.json")
        assert (again["voc07_map"], again["coco_ap"]) == pytest.approx(
            (trained["voc07_map"], trained["coco_ap"]), abs=1e-3
        )


def test_a_model_keeps_most_of_its_score_at_another_size(demo_run):
    scored = detector.evaluate(f"checkpoint={demo_run / 'last.pt'}", "model.size=160", "evaluation.coco=false")
    assert scored.metrics["voc07_map"] > 0.8 * read_json(demo_run / "metrics.json")["voc07_map"]
    assert re.search("too small|multiple of 32", mistake("eval", f"checkpoint={demo_run / 'last.pt'}", "model.size=48"))


def test_what_a_run_leaves(demo_run):
    names = {
        "last.pt",
        "best.pt",
        "metrics.json",
        "config.yaml",
        "train.log",
        "report.html",
        "samples.jpg",
        "predictions.jpg",
    }
    assert names <= {path.name for path in demo_run.iterdir()}
    tags = EventAccumulator(str(demo_run / "tensorboard")).Reload().Tags()
    terms = ["box", "iou", "class"] if demo_run.name == "yolov2" else ["localization", "confidence"]
    assert {"train/lr", "eval/voc07_map", "voc07_ap/circle", *(f"loss/{term}" for term in terms)} <= set(
        tags["scalars"]
    )
    assert set(tags["images"]) == {"augmented_samples", "predictions"}

    last, best = (torch.load(demo_run / name, weights_only=True) for name in ("last.pt", "best.pt"))
    assert list(last) == ["format_version", "settings", "model", "weights", "about", "training"]
    assert (best["about"]["chosen_by"], best["about"]["step"]) == (None, 400)  # The test split chooses nothing.
    assert "detector." not in str(last["settings"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("train model=ssd30", "Did you mean ssd300?"),
        ("train model=300", "There is no model=300"),
        ("train recipe=null", "There is no recipe=null"),
        ("train model.loss.priors_per_box=2.5", "must be a whole number"),
        ("train data=vco", "Did you mean voc?"),
        ("train modle=yolov2", "Did you mean model?"),
        ("train trainer.stpes=5", "Did you mean trainer.steps?"),
        ("train batch_size=5", "Did you mean trainer.batch_size?"),
        ("train model=yolov2 model.head.anchor=[]", "Did you mean model.head.anchors?"),
        ("train trainer.steps=many", "trainer.steps must be a whole number"),
        ("train trainer.batch_size=0", "trainer.batch_size must be above 0"),
        ("train recipe.lr=null", "recipe.lr must be a number"),
        ("train trainer.lr=fast", "trainer.lr must be a number"),
        ("train recipe.optimizer=adam", "must be 'sgd', 'adamw' or 'muon'"),
        ("train recipe=classic", "preset is no setting of MultiBoxLoss"),
        ("train model.head.object_prior=0", "model.head.object_prior must be above 0, not 0"),
        ("train model.head.priors.min_sizes=12", "must be a list"),
        ("train model.strides=[8,true]", "In model.strides, an entry must be a whole number"),
        ("train recipe.lr=nan", "recipe.lr must be"),
        ("train seed=-1", "seed must be 0 or more"),
        ("train seed=1,2", "Add -m"),
        ("train -m trainer.stpes=1,2", "Did you mean trainer.steps?"),
        ("train --epochs 5", "Write trainer.epochs=5"),
        ("train --batch-size=4", "Write trainer.batch_size=4"),
        ("train --data sets/data.yaml", "data=custom data.root=sets/data.yaml"),
        ("train resume=true", "output_dir=FOLDER"),
        ("train batch=4", "trainer.batch_size"),
        ("train imgsz=640", "model.size"),
        ("train data=my-folder", "data=custom data.root=my-folder"),
        ("train data=path/data.yaml", "data=custom data.root=path/data.yaml"),
        ("train model=ssd", "Did you mean ssd300"),
        ("train min_sizes[0]=12", "model.head.priors.min_sizes.0=12"),
        ("train model.head.priors.min_sizes[0]=12", "model.head.priors.min_sizes.0=12"),
        ("train model.head.priors.min_sizes.9=12", "min_sizes"),
        ("train model.size", "key=value"),
        ("train model=null", "There is no model=null"),
        ("train trainer=5", "trainer is a group of settings"),
        ("train model.head=null", "model.head is a group of settings"),
        ("train model.head.priors=3", "model.head.priors must be"),
        ("train data.classes=[cat]", "data=custom has one"),
        ("train model.head.anchors=[[1,1]]", "model=yolov2 has one"),
        ("predict conf=0.5", "Did you mean threshold?"),
        ("predict model=last.pt", "checkpoint=last.pt"),
        ("eval conf=0.5", "model.postprocessing.score_threshold"),
        ("train trainer.device=gpu", "auto, cpu, cuda"),
        ("train data=custom", "needs data.root"),
        ("train data=custom data.root=nowhere", "does not exist"),
        ("train yolov2", "key=value"),
        ("eval", "checkpoint=FILE"),
        ("eval checkpoint=nowhere.pt", "no file nowhere.pt"),
        ("predict sorce=a.jpg", "Did you mean source?"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(arguments, expected):
    message = mistake(*arguments.split())
    assert expected in message
    assert len(message) < 300
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("argument", "code"), [("--help", 0), ("model=yolo2", 1), ("model.szie=1", 1)])
def test_help_and_mistakes_do_not_wait_for_torch(argument, code):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", REPOSITORY / "train.py", argument], capture_output=True, text=True
    )
    assert result.returncode == code
    assert " torch\n" not in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("layout", "model"), [(exports.roboflow_coco, "ssd300"), (exports.ultralytics, "yolov2")])
def test_own_data_at_an_awkward_path_fine_tunes_from_a_checkpoint(layout, model, demo_runs, tmp_path):
    scenes = {
        split: {stem: [(name.replace("cat", "circle"), box) for name, box in found] for stem, found in images.items()}
        for split, images in exports.SCENES.items()
    }
    root, out = tmp_path / "données (v2), 50% a=b ${x}", tmp_path / "out é=${y}"
    layout(root, scenes)
    start = demo_runs(model) / "best.pt"
    printed = cli(
        "train",
        f"checkpoint={start}",
        "data=custom",
        f"data.root={root}",
        "trainer.steps=2",
        "fit=false",
        f"output_dir={out}",
    )
    assert "Kept the outputs of 1 classes: circle\nNew classes: dog" in printed
    old, new = (detector.load(path).model for path in (start, out / "last.pt"))
    assert (new.classes, new.preprocessing.std, new.trained_wh) == (
        ["circle", "dog"],
        old.preprocessing.std,
        (128, 128),
    )
    torch.testing.assert_close(new.backbone.stages[1].state_dict(), old.backbone.stages[1].state_dict(), atol=0, rtol=0)
    assert "val, 2 images" in cli("eval", f"checkpoint={out / 'last.pt'}")
    assert "class 'dog', which the model does not know" in mistake(
        "eval", f"checkpoint={start}", "data=custom", f"data.root={root}"
    )


def test_fine_tuning_resizes_as_its_own_augmentation_does(quick, demo_runs, tmp_path):
    start = f"checkpoint={demo_runs('yolov2') / 'last.pt'}"
    cli("train", *quick, start, "augment=darknet", "trainer.steps=1", f"output_dir={tmp_path}")
    preprocessing = detector.load(tmp_path / "last.pt").model.preprocessing
    assert (preprocessing.resize, preprocessing.size) == ("letterbox", 64)
    assert "has model=yolov2" in mistake("train", *quick, start, "model=ssd300")


def test_a_checkpoint_with_no_stored_folder_is_scored_in_the_usual_one(tmp_path):
    exports.devkit(Path("data"), {"test": {"d": exports.SCENES["val"]["d"]}})
    write_checkpoint(
        make_checkpoint(model_of("experiment=demo", "data=voc", "data.root=gone", classes=["cat"])),
        tmp_path / "model.pt",
    )
    assert "VOC2007/test, 1 image:" in cli("eval", f"checkpoint={tmp_path / 'model.pt'}", "data.mirror=nowhere")


@pytest.mark.parametrize("overrides", [["model=ssd300"], ["model=yolov2", "model.head.channels=16"]], ids=str)
def test_the_default_recipes_train_on_both_years_and_score_on_2007(overrides):
    exports.devkit(Path("data"), {"trainval": exports.SCENES["train"], "test": {"d": exports.SCENES["val"]["d"]}})
    shutil.copytree("data/VOCdevkit/VOC2007", "data/VOCdevkit/VOC2012")
    small = "backbone=tiny", "trainer.steps=2", "trainer.batch_size=2", "recipe.clip_norm=null", "data.mirror=nowhere"
    printed = cli("train", *overrides, *small)
    assert "Training on VOC2007/trainval + VOC2012/trainval: 6 images" in printed
    assert "VOC2007/test, 1 image:" in printed


def test_default_outputs_never_go_into_the_data():
    exports.devkit(Path(), exports.SCENES)
    assert "inside the data set" in mistake("check", "data=custom", "data.root=.", "backbone=tiny")


class OwnBackbone(TinyNet):
    pass


def test_a_backbone_of_ones_own_loads_when_it_is_named_again(quick, tmp_path):
    write(tmp_path / "mine/backbone/own.yaml", f"_target_: {__name__}.OwnBackbone\nwidth: 8\nweights: null\n")
    own, last = ("--config-dir", tmp_path / "mine", "backbone=own"), tmp_path / "run/last.pt"
    for steps in (1, 2):
        cli("train", *own, *quick, f"trainer.steps={steps}", f"output_dir={last.parent}")
    assert "OwnBackbone is a class of your own" in mistake("eval", f"checkpoint={last}")
    assert "mAP" in cli("eval", *own, f"checkpoint={last}")
    assert detector.load(last, backbone=OwnBackbone([8, 16], width=8)).classes == ["circle", "square", "triangle"]


def test_check_counts_draws_and_lists(tmp_path):
    root, out = tmp_path / "set", tmp_path / "out"
    exports.labelimg_beside(root, exports.SCENES)
    write(root / "val/d.xml", exports.voc_xml([("$x_{ 猫", (1, 1, 2, 2)), ("cat", (0, 12, 48, 48))]))
    write(root / "val/bare.jpg", (root / "val/d.jpg").read_bytes())
    arguments = "data=custom", f"data.root={root}", "backbone=tiny", f"output_dir={out}"
    cli("check", *arguments)
    summary = read_json(out / "check.json")
    assert (summary["classes"], summary["images"], summary["boxes"]) == (["$x_{ 猫", "cat", "dog"], 5, 6)
    assert {name: (split["images"], split["boxes"]) for name, split in summary["splits"].items()} == {
        "train": (3, 3),
        "val": (2, 3),
    }
    causes = {Path(problem["file"]).name: problem["cause"] for problem in summary["problems"]}
    assert list(causes) == ["bare.jpg", "set", "a.jpg", "d.jpg"]
    words = ["no annotation", "no boxes to train on", "more than one split", "no prior"]
    assert all(word in cause for word, cause in zip(words, causes.values(), strict=True))
    assert {"class_counts.png", "box_sizes.png", "samples.jpg"} <= {path.name for path in out.iterdir()}

    write(root / "train/c.jpg", (root / "train/c.jpg").read_bytes()[:-30])
    assert "train/c.jpg: the image is corrupt or cut short" in mistake("check", *arguments)
    assert read_json(out / "check.json")["problems"][0]["severity"] == "error"


def test_fitted_anchors_gain_and_their_override_trains(quick, tmp_path):
    printed = cli("anchors", *quick, "count=2", f"output_dir={tmp_path}")
    result = read_json(tmp_path / "anchors.json")
    assert result["mean_iou"] > max(result["mean_iou_before"], 0.7)
    assert result["override"] in printed
    cli("train", *quick, "model=yolov2", result["override"], "trainer.steps=1", f"output_dir={tmp_path / 'run'}")
    assert detector.load(tmp_path / "run/last.pt").model.settings.model.head.to_dict()["anchors"] == result["anchors"]


def test_a_profile_says_where_the_time_goes(quick, tmp_path):
    printed = cli("train", *quick, "trainer.steps=7", "trainer.profile=true", f"output_dir={tmp_path}")
    assert "waiting for the loader" in printed
    assert "convolution" in printed
    assert read_json(tmp_path / "trace.json")["traceEvents"]


@pytest.mark.slow
def test_a_sweep_through_submitit_runs_each_job_on_its_ranks(quick, tmp_path):
    launcher = "hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2"
    command = [
        sys.executable,
        REPOSITORY / "train.py",
        *launcher,
        *quick,
        "trainer.steps=2",
        "seed=1,2",
        f"output_dir={tmp_path}",
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=240)
    for job in (0, 1):
        assert yaml.safe_load((tmp_path / f"{job}/config.yaml").read_text())["seed"] == job + 1
        assert "CPU x2" in (tmp_path / f"{job}/train.log").read_text()
        assert read_json(tmp_path / f"{job}/metrics.json")["step"] == 2


@pytest.mark.parametrize(
    ("environment", "place", "cpus"),
    [
        ({"SLURM_NTASKS": 4, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_CPUS_ON_NODE": 6}, (1, 0, 0), 6),
        ({"SLURM_STEP_NUM_TASKS": 8, "SLURM_PROCID": 5, "SLURM_LOCALID": 1, "SLURM_CPUS_PER_TASK": 3}, (8, 5, 1), 3),
        ({"WORLD_SIZE": 4, "RANK": 3, "LOCAL_RANK": 3, "LOCAL_WORLD_SIZE": 4}, (4, 3, 3), 16),
    ],
)
def test_a_process_finds_its_rank_and_its_cores(environment, place, cpus, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    assert (current_process(), current_process().cpus) == (place, cpus)
