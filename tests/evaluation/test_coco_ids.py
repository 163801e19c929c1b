import json
from pathlib import Path

import pytest

from detector.errors import DetectorError
from detector.evaluation.coco import write_coco_results
from detector.evaluation.metrics import score
from detector.evaluation.result_files import read_detections
from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import IMAGE, make
from tests.helpers import cli, detections_of, write, write_picture

NAMES = ["dog", "cat", "bird"]
BOX, XYWH = (16, 12, 48, 36), [16, 12, 32, 24]


def data_set(root, stems, classes=(0, 1, 2), layout="yolo", names=NAMES):
    """Each image holds one object, of the class with that index in `names`."""
    for stem, number in zip(stems, classes, strict=True):
        write_picture(root / f"images/val/{stem}.jpg")
        if layout == "yolo":
            write(root / f"labels/val/{stem}.txt", f"{number} 0.5 0.5 0.5 0.5\n")
        else:
            write(root / f"images/val/{stem}.xml", voc_xml([(names[number], BOX)], (64, 48)))
    if layout == "yolo" and names:
        write(root / "data.yaml", f"names: {names}\nval: images/val\n")
    return custom(root, eval="val").load("eval")[0]


def scored(index, image_ids, category_ids, box=XYWH):
    entries = [
        {"image_id": image, "category_id": category, "bbox": box, "score": 0.9}
        for image, category in zip(image_ids, category_ids, strict=True)
    ]
    path = write(Path("found.json"), json.dumps(entries))
    return score(index, read_detections(path, index), coco=True)["coco_ap"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    ("stems", "ids"),
    [
        (["b", "a", "c.1"], ["b", "a", "c.1"]),
        (["b", "a", "c"], ["b.jpg", "a.jpg", "c.jpg"]),
        (["10", "2", "1"], [10, 2, 1]),
        (["0003", "0000", "0002"], [3, 0.0, "0002"]),
        (["7", "07", "x"], ["7", "07", "x"]),
        (["2008_000002", "2007_000009", "5"], [2008000002, 2007000009, "5"]),
    ],
)
def test_perfect_results_on_a_yolo_set_score_one(stems, ids, first, tmp_path):
    assert scored(data_set(tmp_path, stems), ids, range(first, first + 3)) == pytest.approx(1)


@pytest.mark.parametrize(
    "settings",
    [{}, {"eval": "night"}, {"eval": ["val", "night"]}, {"eval": "all"}, {"train": "all"}, {"classes": NAMES[::-1]}],
    ids=str,
)
def test_yolo_ids_survive_named_splits_joins_and_the_hold_out(settings, tmp_path):
    files = {"data.yaml": f"names: {NAMES}\ntrain: images/train\nval: images/val"}
    for number in range(9):
        stem = f"{['train', 'val', 'night'][number // 3]}/{number}"
        files |= {f"images/{stem}.jpg": IMAGE, f"labels/{stem}.txt": f"{number % 3} 0.5 0.5 0.5 0.5"}
    (index,) = custom(make(tmp_path / "set", files), **settings).load("eval")
    assert dict(zip(index.classes, index.category_ids, strict=True)) == {"dog": 1, "cat": 2, "bird": 3}
    assert scored(index, index.ids.tolist(), [int(stem) % 3 + 1 for stem in index.ids]) == pytest.approx(1)


def test_the_eval_command_scores_perfect_results_one(tmp_path):
    data_set(tmp_path / "set", "ab", (0, 1), names=["dog", "cat"])
    entries = [{"image_id": stem, "category_id": id, "bbox": XYWH, "score": 1} for id, stem in enumerate("ab", 1)]
    write(Path("found.json"), json.dumps(entries))
    cli("eval", "detections=found.json", "data=custom", f"data.root={tmp_path / 'set'}", "output_dir=out")
    assert json.loads(Path("out/metrics.json").read_text())["voc_map"] == 1


def test_classes_with_no_names_keep_their_numbers(tmp_path):
    assert scored(data_set(tmp_path, "abc", (2, 10, 0), names=None), "abc", [3, 11, 1]) == pytest.approx(1)


def test_wrong_classes_under_certain_ids_score_zero(tmp_path):
    assert scored(data_set(tmp_path, "abc"), "abc", [2, 3, 1]) == 0


@pytest.mark.parametrize("id", [1, 2])
def test_the_boxes_settle_where_ids_start_or_else_the_file_is_refused(id, tmp_path):
    index = data_set(tmp_path, "ab", (1, 1))
    assert scored(index, "ab", [id, id]) == pytest.approx(1)
    with pytest.raises(DetectorError, match="count from 0 or from 1"):
        scored(index, "ab", [id, id], box=[0, 0, 2, 2])


def test_a_voc_set_takes_ids_only_in_the_order_of_its_classes(tmp_path):
    index = data_set(tmp_path, "abc", layout="voc")
    assert scored(index, "abc", [3, 2, 1]) == scored(index, "abc", [2, 1, 0]) == pytest.approx(1)
    with pytest.raises(DetectorError, match=r"follow the order.*1 for 'bird'"):
        scored(index, "abc", [1, 2, 3])


@pytest.mark.parametrize(
    ("stems", "images", "categories", "cause"),
    [
        ("abc", [1, 2, 3], [1, 2, 3], "image id 1, which is not in val.*stems"),
        (["7", "07", "8"], [7], [3], "could be '07' or '7'"),
        (["x/a", "y/a", "b"], ["a"], [3], "could be"),
        ("abc", "abc", [0, 1, 3], "unknown class id 0"),
        ("abc", "abc", [1, 2, 17], "unknown class id 17"),
        ("abc", [["a"]], [1], "needs an image_id"),
    ],
)
def test_ids_that_are_not_certain_are_refused(stems, images, categories, cause, tmp_path):
    with pytest.raises(DetectorError, match=cause):
        scored(data_set(tmp_path, stems), images, categories)


@pytest.mark.parametrize("layout", ["yolo", "voc"])
@pytest.mark.parametrize("stems", ["abc", ["03", "1", "2"], ["7", "07", "8"], ["x/a", "y/a", "b"]], ids=str)
def test_our_own_results_read_back_however_poor_they_are(stems, layout, tmp_path):
    index = data_set(tmp_path / "set", stems, layout=layout)
    found = detections_of([(2, 1, 0.5, (0, 0, 2, 2)), (0, 1, 0.25, (0, 0, 2, 2)), (1, 1, 0.25, (0, 0, 2, 2))])
    reordered = index.with_classes(["fox", "dog", "bird", "cat"])  # As a model that was trained elsewhere has them.
    write_coco_results(tmp_path / "results.json", reordered, found._replace(labels=found.labels + 2))
    again = read_detections(tmp_path / "results.json", index)
    assert (again.images.tolist(), {index.classes[label] for label in again.labels}) == ([2, 0, 1], {"cat"})
