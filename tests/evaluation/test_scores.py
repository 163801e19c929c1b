import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detector.errors import DetectorError
from detector.evaluation.coco import FIGURES, write_coco_results
from detector.evaluation.devkit import write_devkit
from detector.evaluation.metrics import score
from detector.evaluation.result_files import read_detections
from tests.datasets.exports import custom
from tests.helpers import detections_of, index_of, plain_iou, write

BACKENDS = ["pycocotools", "hotcoco"]
BOX = (10, 10, 30, 30)


def random_case(seed, classes="abc"):
    rng = np.random.default_rng(seed)

    def box():
        corner = rng.integers(0, 100, 2)
        return np.concatenate([corner, corner + rng.integers(10, 130, 2)]).astype(float)

    images = [
        [(str(rng.choice(list(classes))), box(), rng.random() < 0.2) for _ in range(rng.integers(0, 9))]
        for _ in range(25)
    ]
    rows = [(n, rng.integers(3), rng.random(), box()) for n in range(25) for _ in range(6)]
    rows += [
        (
            n,
            classes.index(name),
            round(rng.random(), 2),
            true + rng.uniform(0, 4, 4) * [-1, -1, 1, 1] * rng.integers(1, 5),
        )
        for n, objects in enumerate(images)
        for name, true, _ in objects
        for _ in range(rng.integers(0, 3))
    ]
    return images, rows


def slow_voc(images, rows, label, name):
    taken, outcomes = set(), []
    for image, _, _, box in sorted((row for row in rows if row[1] == label), key=lambda row: -row[2]):
        own = [(plain_iou(box, true), -n, hard) for n, (kind, true, hard) in enumerate(images[image]) if kind == name]
        overlap, number, hard = max(own, default=(0, 0, False))
        if overlap < 0.5:
            outcomes.append(False)
        elif not hard:
            outcomes.append((image, number) not in taken)
            taken.add((image, number))
    total = sum(kind == name and not hard for objects in images for kind, _, hard in objects)
    points = [(sum(outcomes[:n]) / total, sum(outcomes[:n]) / n) for n in range(1, len(outcomes) + 1)]

    def best(level):
        return max((precision for recall, precision in points if recall >= level), default=0)

    return np.mean([best(level) for level in np.arange(0, 1.1, 0.1)]), sum(
        best(n / total) for n in range(1, total + 1)
    ) / total


@pytest.mark.parametrize("seed", range(5))
def test_voc_scores_equal_a_slow_loop(seed):
    images, rows = random_case(seed)
    metrics = score(index_of(images, list("abc")), detections_of(rows))
    for label, name in enumerate("abc"):
        found = metrics["per_class"][name]
        assert (found["voc07_ap"], found["voc_ap"]) == pytest.approx(slow_voc(images, rows, label, name))


def test_an_iou_of_exactly_one_half_counts_and_classes_with_no_objects_do_not():
    metrics = score(
        index_of([[("a", BOX)]], ["a", "b"]), detections_of([(0, 0, 0.5, (10, 10, 30, 20)), (0, 1, 0.9, BOX)])
    )
    assert (metrics["voc07_map"], metrics["per_class"]["b"]["voc07_ap"]) == (1, None)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(2))
def test_coco_figures_and_result_files_agree_with_pycocotools_on_the_original_file(seed, backend, tmp_path):
    images, rows = random_case(seed)
    ids = {"a": 9, "b": 2, "c": 40}
    objects = [(n, *entry) for n, found in enumerate(images) for entry in found]
    content = {
        "info": {},
        "images": [{"id": 500 - 7 * n, "file_name": f"{n:02}.jpg"} for n in range(len(images))],
        "categories": [{"id": id, "name": name} for name, id in ids.items()],
        "annotations": [
            {"id": id, "image_id": 500 - 7 * n, "category_id": ids[name], "iscrowd": int(crowd)}
            | {"bbox": [*box[:2], *(box[2:] - box[:2])], "area": 0.7 * np.prod(box[2:] - box[:2])}
            for id, (n, name, box, crowd) in enumerate(objects, start=1)
        ],
    }
    truth_file = write(tmp_path / "truth.json", json.dumps(content))
    (index,) = custom(truth_file).load("eval", needs_images=False)
    write_coco_results(tmp_path / "found.json", index, detections_of(rows))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(truth_file)
        reference = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
    metrics = score(index, read_detections(tmp_path / "found.json", index), coco=True, coco_backend=backend)
    assert [metrics[name] for name in FIGURES] == pytest.approx(reference.stats.tolist(), abs=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_detections_score_zero_and_a_crowded_image_can_score_one(backend):
    boxes = [(10 * n, 0, 10 * n + 8, 8) for n in range(150)]
    index = index_of([[("a", box) for box in boxes]], ["a"])
    for rows, expected in [([], 0), ([(0, 0, 0.9, box) for box in boxes], 1)]:
        metrics = score(index, detections_of(rows), coco=True, coco_backend=backend)
        assert [metrics[name] for name in ("voc07_map", "voc_map", "coco_ap", "coco_ar100")] == pytest.approx(
            [expected] * 4
        )
        assert metrics["coco_ap_large"] is None


def test_devkit_files_are_one_based_and_any_class_name_survives(tmp_path):
    classes = ["cat", "wild_cat", "test_cat", "../a/b 50%", "猫"]
    index = index_of([[], []], classes)
    found = detections_of([(label % 2, label, 0.25, (0, 1.5, 10, 20)) for label in range(5)])
    write_devkit(tmp_path / "out", index, found)
    assert (tmp_path / "out/comp4_det_test_cat.txt").read_text() == "image0 0.25 1.000 2.500 10.000 20.000\n"
    again = read_detections(tmp_path / "out", index)
    np.testing.assert_equal(tuple(again.select(again.labels.argsort())), tuple(found))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("det_test_cat.txt", "image0 0.5 1 2 3 4\nother 0.5 1 2 3 4", "line 2: the image 'other'"),
        ("cat.txt", "image0 0.5 1 2 3", "line 1 is not"),
        ("cat.txt", "image0 nan 1 2 3 4", "not finite"),
        ("comp4_det_test_cta.txt", "", "Did you mean cat"),
        ("found.json", '[{"image_id": 5, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]', "image id 5"),
        ("found.json", '[{"image_id": "image0", "category_id": 2, "bbox": [1, 2, 3, 4], "score": 1}]', "class id 2"),
        ("found.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]', "a score"),
    ],
)
def test_faulty_results_are_named(name, text, cause, tmp_path):
    path, index = write(tmp_path / name, text), index_of([[("cat", BOX)]], ["cat"])
    with pytest.raises(DetectorError, match=f"{name}.*{cause}"):
        read_detections(path if name.endswith("json") else tmp_path, index)
