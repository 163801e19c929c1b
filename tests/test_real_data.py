"""These need DETECTOR_TEST_DATA: a folder with VOCdevkit/, BCCD/, tiny-coco/ and results/."""

import json

import numpy as np
import pytest

from detector.datasets.published import COCO_CLASSES
from detector.evaluation.metrics import score
from detector.structures import Detections
from tests.datasets import exports
from tests.datasets.exports import custom
from tests.helpers import cli, golden


def test_real_voc_detections_score_as_published(real_data, tmp_path):
    cli("eval", f"detections={real_data / 'results/voc07-yolov2'}", f"data.root={real_data}", f"output_dir={tmp_path}")
    metrics, expected = json.loads((tmp_path / "metrics.json").read_text()), golden("voc07-yolov2-scores.json")
    assert (metrics["voc07_map"], metrics["voc_map"]) == pytest.approx((0.72138, 0.74518), abs=1e-4)
    for key, name in [("voc07_ap", "per_class_11_point"), ("voc_ap", "per_class_area")]:
        assert {kind: row[key] for kind, row in metrics["per_class"].items()} == pytest.approx(expected[name], abs=1e-4)


@pytest.mark.parametrize("backend", ["pycocotools", "hotcoco"])
def test_cocoapis_sample_scores_as_published(backend, real_data, tmp_path):
    stem = real_data / "results/coco-100/instances_val2014"
    data = "data=custom", f"data.root={stem}_100.json", f"evaluation.coco_backend={backend}"
    cli("eval", f"detections={stem}_fakebbox100_results.json", *data, f"output_dir={tmp_path}")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert [metrics[f"coco_ap{n}"] for n in ("", 50, 75)] == pytest.approx([0.504581, 0.696973, 0.572982], abs=1e-6)


def test_bccd_trains_on_train_chooses_on_val_and_scores_test(real_data):
    lists = real_data / "BCCD/ImageSets/Main"
    for index, name in zip(
        custom(real_data / "BCCD").load("train", "val", "eval"), ["train", "val", "test"], strict=True
    ):
        assert (index.name, index.ids.tolist()) == (name, sorted((lists / f"{name}.txt").read_text().split()))


def test_bccd_in_three_formats_gives_one_index_and_one_score(real_data, tmp_path, monkeypatch):
    originals = custom(real_data / "BCCD", train=["train", "val"]).load("train", "eval")
    assert [(len(index), len(index.boxes)) for index in originals] == [(292, 3943), (72, 945)]
    scenes, test = dict(zip(["train", "val"], map(exports.scenes_in, originals), strict=True)), originals[1]
    rng = np.random.default_rng(0)
    found = Detections(
        test.box_images, test.boxes + rng.uniform(0, 12, (945, 4)) * [-1, -1, 1, 1], rng.random(945), test.labels
    )
    expected = score(test, found, coco=True)

    def link_picture(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(real_data / "BCCD/JPEGImages" / path.name)

    for name, value in {"WIDTH": 640, "HEIGHT": 480, "write_picture": link_picture}.items():
        monkeypatch.setattr(exports, name, value)
    for layout in (exports.labelimg_beside, exports.roboflow_coco, exports.roboflow_yolo):
        layout(tmp_path / layout.__name__, scenes)
        indexes = custom(tmp_path / layout.__name__).load("train", "eval")
        assert list(map(exports.scenes_in, indexes)) == list(scenes.values())
        metrics = score(indexes[1], found, coco=True)
        for name in ("voc07_map", "voc_map", "coco_ap"):
            assert metrics[name] == pytest.approx(expected[name], abs=1e-9)


@pytest.mark.parametrize("model", ["ssd300", "yolov2"])
def test_both_detectors_train_and_evaluate_on_coco(model, real_data, tmp_path):
    data, small = ("data=coco", f"data.root={real_data / 'tiny-coco'}"), ["backbone=tiny", "trainer.batch_size=2"]
    small += ["model.head.channels=32"] * (model == "yolov2")
    cli("train", f"model={model}", *data, *small, "trainer.steps=3", f"output_dir={tmp_path}")
    assert list(json.loads((tmp_path / "metrics.json").read_text())["per_class"]) == list(COCO_CLASSES)
    truth = json.loads((real_data / "tiny-coco/annotations/instances_val2017.json").read_text())
    results = json.loads((tmp_path / "results.json").read_text())
    assert {entry["image_id"] for entry in results} == {image["id"] for image in truth["images"]}
    assert {entry["category_id"] for entry in results} <= {category["id"] for category in truth["categories"]}
