"""Runs that release 0.2.0 stored resume only if `split_rule=1` gives the fingerprints that it gave."""

import pytest

from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import CAT, COCO, DEVKIT, DOG, DOG_ROW, IMAGE, VOC, YAML, YOLO, coco, make, without
from tests.helpers import golden

TEST = {"test/x.jpg": IMAGE, "test/x.xml": voc_xml(CAT)}
COPIES = {f"a_jpg.rf.{n}.{suffix}": text for n in range(9) for suffix, text in [("jpg", IMAGE), ("txt", DOG_ROW)]}
SAME_NAMES = {f"{n}/image.{suffix}": text for n in range(9) for suffix, text in [("jpg", IMAGE), ("txt", DOG_ROW)]}
CASES = {
    "val is trained on": (VOC | TEST, {}),
    "named training split": (VOC | TEST, {"train": "train"}),
    "named scoring split": (VOC | TEST, {"eval": "val"}),
    "lists": (DEVKIT, {}),
    "hold-out of copies": (COPIES, {"holdout": 0.4, "holdout_seed": 3}),
    "hold-out of one name": (SAME_NAMES, {}),
    "another yaml": (YOLO | {"night.yaml": YAML.replace("dog", "wolf")}, {"root": "night.yaml"}),
    "obj.data": (without(YOLO, "data") | {"obj.data": "train = a.txt", "a.txt": "v1.jpg"}, {}),
    "drawn copies": (YOLO | {"images/train/drawn/t1.jpg": IMAGE}, {}),
    "other folders": (YOLO | {"labels/train/a/f.txt": DOG_ROW, "images/train/b/f.jpg": IMAGE}, {}),
    "case": (YOLO | {"labels/train/a.txt": DOG_ROW, "images/train/A.jpg": IMAGE}, {}),
    "gif": (YOLO | {"labels/train/a.txt": DOG_ROW, "images/train/a.gif": IMAGE}, {}),
    "rows": (YOLO | {"labels/train/t1.txt": 2 * DOG_ROW + "0 .5 .5 .4 .4 0.93 1"}, {}),
    "wrong size": (VOC | {"train/t1.xml": voc_xml([("dog", (8, 8, 120, 90))], (128, 96))}, {}),
    "rotation": (COCO | {"val.json": coco({"v1": DOG}, attributes={"rotation": 90})}, {}),
    "two versions": (COCO | {"train_old.json": coco({"t1": [("dog", (0, 0, 9, 9))]})}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fingerprints_are_those_of_the_release(case, tmp_path):
    files, settings = CASES[case]
    root = make(tmp_path / "set", files) / settings.get("root", "")
    indexes = custom(**settings | {"root": str(root)}, split_rule=1).load("train", "eval")
    assert [index.fingerprint() for index in indexes] == golden("split-rule-1.json")[case]
