"""What is trained on, what chooses and what is scored, and that no image does two of those unsaid."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import (
    COCO,
    DEVKIT,
    DOG,
    DOG_ROW,
    IMAGE,
    VOC,
    YAML,
    YOLO,
    coco,
    encoded,
    make,
    scene,
    without,
)  # fmt: skip

THREE = VOC | {"test/x.jpg": IMAGE, "test/x.xml": voc_xml(DOG)}


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        (THREE, {}, ["t1 t2", "v1", "x"]),
        (without(THREE, "val"), {}, ["t1 t2", None, "x"]),
        (VOC, {}, ["t1 t2", "v1", "v1"]),
        (THREE, {"eval": "val"}, ["t1 t2", "v1", "v1"]),
        (THREE, {"train": ["train", "val"]}, ["t1 t2 v1", None, "x"]),
        (THREE, {"val": "test", "eval": "val"}, ["t1 t2", "x", "v1"]),
        (YOLO | {"data.yaml": f"{YAML}test: images/val"}, {}, ["t1 t2", "v1", "v1"]),
    ],
)
def test_the_splits_for_training_choosing_and_scoring(files, settings, expected, tmp_path):
    indexes = custom(make(tmp_path / "set", files), **settings).load("train", "val", "eval")
    assert [index and " ".join(index.ids) for index in indexes] == expected
    assert (indexes[1] is indexes[2]) == (expected[1] == expected[2])


@pytest.mark.parametrize(
    "files",
    [
        YOLO | {"data.yaml": f"{YAML}test: images/test", "images/test/": ""},
        YOLO | {"data.yaml": f"{YAML}test: images/test", "images/test/x.jpg": IMAGE},
        YOLO | {"data.yaml": f"{YAML}test: images/test", "images/test/x.jpg": IMAGE, "labels/test/x.txt": ""},
        VOC | {"test/": ""},
        VOC | {"test/x.jpg": IMAGE},
        DEVKIT | {"ImageSets/Main/test.txt": ""},
        DEVKIT | {"ImageSets/Main/test.txt": "x", "JPEGImages/x.jpg": IMAGE},
        COCO | {"test/x.jpg": IMAGE, "test.json": coco({"x": []})},
        COCO | {"test/x.jpg": IMAGE, "test.json": json.dumps({"images": [{"id": 1, "file_name": "x.jpg"}]})},
    ],
)
def test_an_empty_or_unlabelled_test_split_is_passed_over(files, check):
    found = check(files)
    assert (found.errors, found.summary["used"]["eval"]["split"], found.used_for("test")) == ("", "val", [])
    assert "a split with no labelled objects is passed over: test" in found.warnings


@pytest.mark.parametrize("files", [without(YOLO, "labels/val"), without(VOC, "val") | {"val/": ""}])
def test_a_hold_out_stands_in_for_such_a_val_split(files, check):
    found = check(files)
    assert (found.errors, found.summary["used"]["eval"]["split"]) == ("", "hold-out")
    assert "passed over: val" in found.warnings


def test_a_folder_beside_train_that_is_no_known_split_is_not_pooled_in_silence(check):
    files = {path.replace("val/", "dev/"): content for path, content in VOC.items()}
    assert "dev/v1.jpg: it is outside the train folder but is pooled with it" in check(files).warnings
    assert check(files, train="train", eval="dev").used_for("val") == ["dev/v1.jpg"]


def test_a_test_folder_that_the_yaml_leaves_out_takes_one_line(check):
    files = {f"images/test/{n}.jpg": IMAGE for n in range(9)} | {f"labels/test/{n}.txt": DOG_ROW for n in range(9)}
    found = check(YOLO | files)
    (line,) = found.warnings.splitlines()
    assert "images/test/0.jpg: not used, because it is in no split that is used (data.eval=test" in line
    assert line.endswith("[9 in all]")
    assert len(check(YOLO | files, eval="test").used_for("test")) == 9


COPY = encoded(scene("copy"))


@pytest.mark.parametrize(
    "files",
    [
        VOC | {"train/t1.jpg": COPY, "val/v1.jpg": COPY},
        THREE | {"train/t1.jpg": COPY, "test/x.jpg": COPY},
        DEVKIT | {"ImageSets/Main/val.txt": "v1\nt1"},
        {path.replace("t1", "a_jpg.rf.1f").replace("v1", "a_jpg.rf.2e"): content for path, content in VOC.items()},
    ],
    ids=["copied", "copied to test", "listed twice", "roboflow"],
)
def test_splits_that_share_an_image_are_reported_when_training_loads_them(files, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("detector.datasets.source.log.warning", lambda _, text: warnings.append(text))
    custom(make(tmp_path / "set", files)).load("train", "val", "eval")
    assert "stands in more than one split: train, " in warnings[0]


def frame(shot, number):
    """A slow pan with a moving object and noise."""
    pixels = np.array(scene(f"shot {shot}", (340, 240)).crop((number, 0, 320 + number, 240)), float)
    pixels[100:120, 8 * number : 8 * number + 20] = 255
    pixels += np.random.default_rng(number).normal(0, 4, pixels.shape)
    return encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((64, 48)))


RELATIVES = {
    "identical": lambda source, n: (f"{n}_{source}", encoded(scene(f"{source}"))),
    "recompressed": lambda source, n: (f"{n}_{source}", encoded(scene(f"{source}"), quality=60 + 10 * n)),
    "roboflow": lambda source, n: (f"IMG{source}_jpg.rf.{n}f{source}", IMAGE),
    "frames": lambda source, n: (f"frame{4 * source + n}", frame(source, n)),
}


def held_out(root, images, **settings):
    files = {f"{stem}.jpg": content for stem, content in images.items()}
    make(root, files | {f"{stem}.xml": voc_xml(DOG) for stem in images})
    return {image.id for image in custom(root, **settings).read(["eval"]).roles["eval"].images}


@pytest.mark.parametrize("kind", RELATIVES)
def test_the_hold_out_keeps_relatives_together(kind, tmp_path):
    families = [dict(RELATIVES[kind](source, n) for n in range(4)) for source in range(10)]
    images = {stem: content for family in families for stem, content in family.items()}
    for seed in range(3):
        held = held_out(tmp_path / "set", images, holdout_seed=seed)
        assert sorted(len(held & family.keys()) for family in families) == [0] * 8 + [4] * 2


def test_unrelated_images_are_held_out_by_a_hash_of_their_names(tmp_path):
    images = dict.fromkeys(map(str, range(30)), IMAGE)
    ranked = sorted(images, key=lambda stem: hashlib.sha256(f"0/{stem}".encode()).digest())
    assert held_out(tmp_path / "set", images) == {*ranked[:6]}


def test_in_data_with_no_splits_train_means_what_is_not_held_out(tmp_path):
    images = dict.fromkeys(map(str, range(10)), IMAGE)
    held = held_out(tmp_path / "set", images)
    assert len(held) == 2
    assert held_out(tmp_path / "set", images, eval="train") == images.keys() - held


def test_one_long_shot_is_still_divided_and_the_user_is_told(check):
    found = check({f"{n}.jpg": frame(0, n) for n in range(5)} | {f"{n}.xml": voc_xml(DOG) for n in range(5)})
    assert len(found.used_for("val")) == 1
    assert "nearly all the images are alike" in found.warnings
