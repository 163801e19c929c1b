"""What labelling tools and trainers need of the data sets that `predict labels=` writes."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from detector.datasets.formats import WRITABLE
from detector.inference.labels import labelled_dataset
from tests.datasets.exports import custom
from tests.datasets.folders import BOX, scene

CLASSES = ["red cell", "no", "a:b", "猫", "007"]


def written(format, tmp_path):
    """Image `n` has one box, of class `n % 5`."""
    with labelled_dataset(tmp_path / "dataset", format, CLASSES) as writer:
        for n in range(10):
            found, image = SimpleNamespace(boxes=np.array([BOX]), labels=np.array([n % 5])), scene(str(n))
            writer.add(f"{n}", np.asarray(image), image.size, found)
    return tmp_path / "dataset"


@pytest.mark.parametrize("format", WRITABLE)
def test_it_reads_back_with_a_hold_out(format, tmp_path):
    train, scored = custom(written(format, tmp_path)).load("train", "eval")
    assert len(scored) > 0
    assert sorted([*train.ids, *scored.ids]) == [*"0123456789"]
    for index in (train, scored):
        assert [index.classes[label] for label in index.labels] == [CLASSES[int(id) % 5] for id in index.ids]
        np.testing.assert_allclose(index.boxes, [BOX] * len(index), atol=0.01)


@pytest.mark.parametrize(
    ("format", "splits"),
    [
        ("yolo", {"train": "images/train", "val": "images/train"}),
        ("yolo-flat", {"train": "images", "val": "images"}),
        ("yolo-cvat", {"train": "images/train"}),
    ],
)
def test_yolo_layouts(format, splits, tmp_path):
    root = written(format, tmp_path)
    assert yaml.safe_load((root / "data.yaml").read_bytes()) == splits | {"names": dict(enumerate(CLASSES))}
    assert (root / "classes.txt").read_text("utf-8").splitlines() == CLASSES
    assert (root / splits["train"] / "3.jpg").is_file()
    label_file = root / splits["train"].replace("images", "labels") / "3.txt"
    assert label_file.read_text() == "3 0.500000 0.500000 0.500000 0.500000\n"


def test_coco_has_every_key_that_importers_require(tmp_path):
    content = json.loads((written("coco", tmp_path) / "annotations/instances_default.json").read_text())
    assert content.keys() == {"info", "licenses", "images", "annotations", "categories"}
    shape = {"bbox": [16, 12, 32, 24], "area": 768, "segmentation": [], "iscrowd": 0}
    assert content["annotations"][0] == {"id": 1, "image_id": 1, "category_id": 1} | shape


def test_voc_declares_its_classes(tmp_path):
    assert json.loads((written("voc", tmp_path) / "dataset_meta.json").read_text()) == {"labels": CLASSES}
