"""What `fit` chooses, with no training."""

import json
import shlex

import numpy as np
import pytest

from detector.loading.sampler import balanced_images
from detector.models.building import build_model
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.settings.command import Command
from detector.settings.parts import build
from detector.training.plan import Plan
from detector.training.train import training_batches
from tests.fitting.scenes import TINY, write_scenes
from tests.helpers import cli, settings_of, write

MODELS = ["model=ssd300", "model=yolov2"]


def fitted(*overrides):
    plan = Plan.of(Command.parse("train", [*TINY, *overrides]))
    (index,) = build(plan.unfitted.data).load("train")
    return plan.fitted_to(index), index


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("wide"), size=(1280, 320), shape=(20, 36))


@pytest.mark.parametrize("model", MODELS)
def test_the_input_keeps_the_frames_shape_and_the_objects_pixels(wide, model):
    chosen = fitted(wide, model)[0]["model"]
    width, height = chosen["size"]
    assert width / height == pytest.approx(4, rel=0.1)
    assert 1100 < width < 1500
    assert np.prod(chosen["window"]) < 1.3 * 300**2
    assert chosen["tile"] is None


@pytest.mark.parametrize("model", MODELS)
def test_the_printed_overrides_pin_the_model_on_other_data(wide, model, tmp_path):
    printed = cli("check", *TINY, wide, model)
    pins = shlex.split(next(line for line in printed.splitlines() if "To pin" in line).partition(": ")[2])
    other = write_scenes(tmp_path / "other", size=(200, 240), shape=(70, 40))
    assert (
        fitted(other, model, *pins)[0]["model"] == fitted(wide, model)[0]["model"] != fitted(other, model)[0]["model"]
    )


def test_typed_values_and_the_users_own_configs_win(wide, tmp_path):
    chosen = fitted(wide, "model.size=256", "model.postprocessing.max_per_image=7", "loader.mosaic=0.1")[0]
    assert (chosen["model"]["size"], chosen["model"]["postprocessing"]["max_per_image"]) == (256, 7)
    assert chosen["loader"]["mosaic"] == 0.1
    write(tmp_path / "recipe/mine.yaml", "# @package _global_\ndefaults: [finetune, _self_]\nmodel: {size: 224}")
    assert fitted(wide, "--config-dir", tmp_path, "recipe=mine")[0]["model"]["size"] == 224
    whole = fitted(wide, "model.window=null", "loader.mixup=0.8")[0]
    assert (whole.model.window, whole.loader.mosaic) == (None, None)
    assert fitted(wide, "recipe.optimizer=adamw")[0]["recipe"]["lr"] == settings_of("recipe=finetune")["recipe"]["lr"]
    assert fitted(wide, "augment=ssd")[0]["augment"]["window"]["max_zoom_out"] == 4


@pytest.mark.parametrize("typed", ["fit=false", "recipe=paper"])
def test_the_published_network_is_there_for_the_asking(wide, typed):
    chosen = fitted(wide, typed)[0]["model"]
    assert (chosen["size"], chosen["window"], chosen["neck"]["channels"]) == (300, None, None)
    assert chosen["head"]["extras"] == settings_of()["model"]["head"]["extras"]


def test_only_the_training_split_counts(wide, tmp_path):
    write_scenes(tmp_path / "data", size=(100, 400), shape=(50, 50), images=(0, 4))
    same_train = write_scenes(tmp_path / "data", size=(1280, 320), shape=(20, 36), images=(12, 0))
    assert fitted(same_train)[0]["model"] == fitted(wide)[0]["model"]


def test_slivers_in_huge_images_reach_the_loss(tmp_path):
    settings, index = fitted(write_scenes(tmp_path / "data", size=(8000, 4000), shape=(4, 700), count=3, images=(2, 1)))
    images, targets, _ = training_batches(settings.with_values({"trainer.batch_size": 4}), index, 1)[0][0]
    assert settings["model"]["tile"] and images[0].numel() <= 3 * 2.3 * 300**2
    shapes = (targets.boxes[..., 2:] - targets.boxes[..., :2])[targets.mask].numpy() * images.shape[2:0:-1]
    assert len(shapes) >= 2 and shapes[:, 0].min() > 2 and shapes[:, 1].max() > 500


def test_windows_frame_their_objects(wide):
    settings, index = fitted(wide, "augment.colors=[]", "augment.fill=[0,0,0]")
    batches, checked = training_batches(settings, index, 100), 0
    for images, targets, _ in (batches[step][0] for step in range(4)):
        for image, boxes, labels, mask in zip(images.numpy(), *targets, strict=True):
            unexplained = image.min(axis=2) > 130
            for box, label in zip(boxes[mask].numpy(), labels[mask], strict=True):
                left, top, right, bottom = (box * (image.shape[1::-1] * 2)).round().astype(int)
                if index.classes[label] == "block":
                    assert unexplained[top + 2 : bottom - 2, left + 2 : right - 2].all()
                    checked += 1
    assert checked > 20


def test_limits_follow_a_crowd(tmp_path):
    limits = fitted(write_scenes(tmp_path / "data", (640, 640), (20, 20), count=324, images=(2, 1)))[0]
    assert limits["model"]["postprocessing"]["max_per_image"] > 324
    assert limits["model"]["postprocessing"]["max_per_class"] is None


@pytest.mark.parametrize(("classes", "flips"), [(("a", "b", "block"), 0), (("a", "wedge", "block"), 0.5)])
def test_mirror_images_are_not_flipped(classes, flips, tmp_path):
    data = write_scenes(tmp_path / "data", (256, 256), (40, 30), classes=classes)
    assert fitted(data)[0]["augment"]["flip_probability"] == flips
    assert fitted(data, "augment.flip_probability=0.3")[0]["augment"]["flip_probability"] == 0.3


def test_images_of_rare_classes_are_repeated():
    labels, owners = np.array([0] * 9 + [1, 1]), np.array([*range(9), 8, 8])
    assert balanced_images(labels, owners, 10, 0.5).tolist() == [*range(8), 8, 8, 8, 9]
    assert balanced_images(labels, owners, 10, 0).tolist() == [*range(10)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(14, 14), (6, 150)])
def test_the_advice_of_check_and_of_anchors_clears_the_warning(model, shape, tmp_path):
    arguments = *TINY, write_scenes(tmp_path / "data", (640, 640), shape), model
    assert "no prior or anchor" not in cli("check", *arguments)
    printed = cli("check", *arguments, "fit=false")
    assert "no prior or anchor" in printed
    advice = shlex.split(next(line for line in printed.splitlines() if line.startswith("'model.head")))
    assert "no prior or anchor" not in cli("check", *arguments, "fit=false", *advice)
    cli("anchors", *arguments, f"output_dir={tmp_path / 'anchors'}")
    found = json.loads((tmp_path / "anchors/anchors.json").read_text())
    assert found["mean_iou"] > found["mean_iou_before"]
    assert "no prior or anchor" not in cli("check", *arguments, "fit=false", found["override"])


def test_rounds_of_fine_tuning_keep_the_window(tmp_path):
    data = write_scenes(tmp_path / "data", (1280, 960), (500, 400), count=1, images=(3, 1))
    write_scenes(tmp_path / "data/small", (1280, 960), (20, 20), count=1, images=(3, 1))
    windows, start = [], []
    for round in range(3):
        plan = Plan.of(Command.parse("train", [*TINY[:2], data, "data.train=all", "data.eval=all", *start]))
        settings = plan.fitted_to(build(plan.unfitted.data).load("train")[0])
        write_checkpoint(make_checkpoint(build_model(settings, ["block", "wedge"])), tmp_path / f"{round}.pt")
        windows.append(settings.model.window)
        start = [f"checkpoint={tmp_path / f'{round}.pt'}"]
    assert windows == [windows[0]] * 3 and np.prod(windows[0]) > 1.5 * 300**2
