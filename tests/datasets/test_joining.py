"""Several folders as one data set, each labelled for some of the classes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import detector
from detector.errors import DetectorError
from detector.inference.labels import labelled_dataset
from detector.settings.parts import build
from detector.training.train import training_batches
from tests.datasets.exports import voc_xml
from tests.helpers import cli, mistake, model_of, settings_of, write, write_picture

BOX = (8, 8, 40, 32)
QUICK = "backbone=tiny", "model.size=64", "trainer.batch_size=2", "trainer.steps=2", "evaluation.report=false"


def write_voc(folder, classes, count=5, shade=0):
    for number in range(count):
        write_picture(Path(folder, f"{number}.png"), color=(shade + 9 * number, 0, 0))
        write(Path(folder, f"{number}.xml"), voc_xml([(name, BOX) for name in classes], (64, 48)))


def write_yolo(folder, classes, count=5):
    write(Path(folder, "classes.txt"), "\n".join(classes))
    for number in range(count):
        write_picture(Path(folder, f"images/{number}.png"), color=(0, 0, 200 + 9 * number))
        write(Path(folder, f"labels/{number}.txt"), "0 0.5 0.5 0.5 0.5")


@pytest.fixture
def two():
    """`a` lists Cat and dog, and `b (2)` lists cat and owl. Their images have the same names."""
    write_voc("a", ["Cat", "dog"])
    write_yolo("b (2)", ["cat", "owl"])
    return "data=custom", "data.root=[a,b (2)]"


def load(*overrides):
    return build(settings_of(*overrides).data).load("train", "val", "eval")


def test_formats_and_spellings_join_and_one_hold_out_is_drawn(two):
    train, val, test = load(*two)
    assert (train.classes, len(train), len(test), val is test) == (["Cat", "dog", "owl"], 8, 2, True)
    assert len({*train.ids, *test.ids}) == 10
    for index in (train, test):
        for path, unknown in zip(index.paths, index.unknown, strict=True):
            assert unknown.tolist() == ([False, True, False] if "b (2)" in path else [False, False, True])
    assert train.class_counts(train.trainable())[0] == 8
    assert load(*two, "data.classes=[owl,cat]")[0].unknown.any(axis=0).tolist() == [True, False]


def test_a_folder_with_no_splits_is_only_trained_on_beside_one_that_has_some():
    write_voc("a/train", ["cat"])
    write_voc("a/val", ["cat"], count=2, shade=100)
    write_yolo("b", ["cat"])
    for names in [(), ("data.train=train", "data.eval=val")]:
        train, _, test = load("data=custom", "data.root=[a,b]", *names)
        assert (len(train), len(test), train.unknown) == (10, 2, None)
    with pytest.raises(DetectorError, match="'vall', which no folder"):
        load("data=custom", "data.root=[a,b]", "data.eval=vall")
    with pytest.raises(DetectorError, match="Two entries"):
        load("data=custom", "data.root=[a,a/val]")


@pytest.mark.parametrize("first", ["cat", "CAT", "dog"])
def test_two_spellings_in_one_folder_are_an_error_whatever_the_other_lists(first):
    write_yolo("a", [first])
    write_voc("b", ["Cat", "cat"])
    with pytest.raises(DetectorError, match="differs only by case"):
        load("data=custom", "data.root=[a,b]")


def test_a_folder_may_have_brackets_for_a_name():
    write_voc("[a,b]", ["cat"])
    assert len(load("data=custom", "data.root=[a,b]")[0]) == 4


def test_a_mosaic_has_images_of_one_folder(two):
    keys = *two, "fit=false", "augment.colors=[]", "augment.window=null", "model.size=64", "loader.mosaic=1"
    (batch,) = training_batches(settings_of(*keys), load(*two)[0], steps=9)[0]
    is_blue = (batch.images[..., 2] > 150).flatten(1).any(dim=1)
    has_red_folder = (batch.images[..., 2] == 0).flatten(1).any(dim=1)
    assert is_blue.tolist() == batch.unknown[:, 1].tolist() == (~has_red_folder).tolist()
    assert 0 < is_blue.sum() < len(is_blue)


@pytest.mark.parametrize("name", ["ssd300", "yolov2"])
def test_an_unknown_class_becomes_background_and_the_others_keep_their_scores(name):
    model = model_of("experiment=demo", f"model={name}", "model.size=64", "model.head.output_std=0.05", classes=3)
    output, unknown = model(255 * torch.rand(2, 64, 64, 3)), torch.tensor([[False, True, False], [False] * 3])
    (boxes, scores), (new_boxes, new_scores) = map(
        model.head.decode, (output, model.head.as_background(output, unknown))
    )
    torch.testing.assert_close(new_scores, scores * ~unknown[:, None])
    torch.testing.assert_close(new_boxes, boxes)
    new_scores.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.grad is not None)


def test_a_detection_of_an_unknown_class_is_not_scored(two):
    def entry(path):
        own = "Cat" if "b (2)" in path else "dog"
        boxes = {own: [16, 12, 48, 36] if own == "Cat" else BOX, "dog" if own == "Cat" else "owl": BOX}
        found = [{"class": name, "score": 0.5 if name == own else 0.9, "box": box} for name, box in boxes.items()]
        return {"file": path, "width": 64, "height": 48, "detections": found}

    write(Path("found.json"), json.dumps([entry(str(path.absolute())) for path in Path().rglob("*.png")]))
    scored = detector.evaluate("detections=found.json", *two, "evaluation.report=false")
    assert scored.metrics["per_class"]["dog"]["voc_ap"] == 1


@pytest.mark.parametrize("model", ["model=ssd300", "model=yolov2"])
def test_a_joined_run_resumes_and_is_scored_and_checked(model, two):
    command = *two, model, *QUICK, "output_dir=run"
    assert detector.train(*command, "trainer.max_minutes=1e-9").stopped_by
    run = detector.train("output_dir=run")
    assert np.isfinite(torch.load(run.checkpoint)["training"]["history"]["losses"][-1]["total"])
    assert detector.evaluate("checkpoint=run/model.pt", "evaluation.report=false").metrics["images"] == 2
    assert "of a and b (2)" in cli("info", "checkpoint=run/model.pt")
    assert "inside the data set" in mistake("train", *two, *QUICK, "output_dir=b (2)")
    if model == "model=ssd300":
        cli("check", *two, "backbone=tiny", "output_dir=checked")
        assert json.loads(Path("checked/check.json").read_text())["images"] == 10
    Path("a").rename("moved")
    assert "no longer in" in mistake("eval", "checkpoint=run/model.pt")


@pytest.mark.parametrize(("own", "format"), [(write_voc, "voc"), (write_yolo, "yolo"), (write_yolo, "yolo-flat")])
def test_corrected_predictions_inside_a_folder_add_to_its_images(own, format):
    own("a", ["cat"])
    write_predictions(format, ["cat"])
    train, _, test = load("data=custom", "data.root=a")
    assert len(train) + len(test) == 8


def test_they_are_refused_if_they_number_the_classes_otherwise():
    write_yolo("a", ["dog", "cat"])
    write_predictions("yolo", ["cat", "dog"])
    with pytest.raises(DetectorError, match="number the classes differently"):
        load("data=custom", "data.root=a")


def write_predictions(format, classes):
    write_voc("new", ["cat"], count=3, shade=100)
    found = detector.Prediction(np.array([BOX], float), np.ones(1), np.zeros(1, int), ["cat"])
    with labelled_dataset(Path("a/dataset").absolute(), format, classes) as writer:
        for number in range(3):
            writer.add(f"new{number}", Path(f"new/{number}.png"), (64, 48), found)
