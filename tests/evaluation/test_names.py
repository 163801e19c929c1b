"""Any name that a file system or a label file can hold gets through every output of an evaluation,
and class names from two sources are matched by one rule.
"""

import json
import os

import lxml.html
import numpy as np
import pytest
import torch

from detector.datasets.indexing import build_index
from detector.datasets.labels import LabelledImage, Split
from detector.errors import DetectorError
from detector.evaluation.metrics import metrics_tables, score
from detector.evaluation.result_files import read_detections
from detector.models.weights.transfer import transfer_weights
from detector.names import match_names
from detector.reports.outputs import EvaluationSettings, write_evaluation, write_metrics
from detector.runtime.console import render
from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import IMAGE, make
from tests.helpers import detections_of, index_of, model_of, write, write_picture

CLASSES = ["я" * 150, "я" * 150 + "2", "two\nlines", "a/b", "..", "Cat", "cat", "\x1b[2J", "\ud800", "%2F", "nul\0l"]
STEMS = [os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8"), "a\nb", " a ", "a", "a\u2028b", "\ufeffa", "\x1b[2J"]
BOX = (4, 4, 30, 30)


@pytest.mark.parametrize("backend", ["pycocotools", "hotcoco"])
def test_every_output_is_written_and_reads_back(backend, tmp_path):
    objects = [(name, BOX, False, False, np.nan) for name in CLASSES]
    images = [LabelledImage(stem, str(write_picture(tmp_path / f"{stem}.jpg")), "", objects=objects) for stem in STEMS]
    index = build_index(Split(STEMS[0], images), CLASSES, [])
    found = detections_of([(label % len(STEMS), label, 0.5, BOX) for label in range(len(CLASSES))])
    metrics = score(index, found, coco=True, coco_backend=backend)
    write_evaluation(tmp_path, index, found, metrics, EvaluationSettings(None, True, backend, "voc07_map", 0.9, True))
    write_metrics(tmp_path, metrics)

    assert json.loads((tmp_path / "metrics.json").read_text("utf-8")) == metrics
    assert len({path.name.casefold() for path in (tmp_path / "results").iterdir()}) == len(CLASSES)
    for again in (read_detections(tmp_path / "results", index), read_detections(tmp_path / "results.json", index)):
        np.testing.assert_equal(tuple(again.select(again.labels.argsort())), tuple(found))
    table = render(*metrics_tables(metrics, "voc07_map"))
    assert "two\\nlines" in table
    for text in (table, lxml.html.parse(tmp_path / "report.html").getroot().text_content()):
        assert "\\x1b[2J" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        ([" cafe\u0301 ", "fox"], ["dog", "caf\xe9"], {" cafe\u0301 ": 1}),
        (["CAR"], ["dog", "car"], {"CAR": 1}),
        (["cat", "Cat"], ["Cat", "cat"], {"cat": 1, "Cat": 0}),
        (["CAT"], ["Cat", "cat"], {}),
        (["Cat", "cat"], ["cat"], {"cat": 0}),
    ],
)
def test_case_is_ignored_only_where_neither_side_relies_on_it(names, known, expected):
    assert match_names(names, known) == expected


def test_data_takes_a_models_spelling():
    index = index_of([[("Car", BOX), ("Van", BOX)]], ["Car", "Van"])
    relabelled = index.with_classes(["van", "dog", "car"])
    assert (relabelled.labels.tolist(), relabelled.category_ids) == ([2, 0], [2, None, 1])
    with pytest.raises(DetectorError, match="class 'Car', which the model does not know"):
        index.with_classes(["car", "CAR", "van"])


@pytest.fixture
def street(tmp_path):
    return make(tmp_path / "set", {"a.jpg": IMAGE, "a.xml": voc_xml([("Bus", BOX), ("Caf\xe9", (8, 8, 20, 20))])})


def test_data_classes_chooses_classes_in_any_case(street):
    (index,) = custom(street, eval="all", classes="CAFE\u0301").load("eval")
    assert (index.classes, index.boxes.tolist()) == (["Caf\xe9"], [[8, 8, 20, 20]])


@pytest.mark.parametrize("form", ["predictions", "coco", "text", "devkit"])
def test_result_files_name_classes_in_any_case(form, street, tmp_path):
    name = "cafe\u0301"
    found = [{"class": own, "score": 0.5, "box": BOX} for own in (name, "unknown")]
    file, content = {
        "predictions": ("a.json", json.dumps([{"file": "b/a.jpg", "width": 64, "height": 48, "detections": found}])),
        "coco": (
            "a.json",
            json.dumps([{"image_id": "a", "category_id": 9, "category_name": name, "score": 0.5, "bbox": BOX}]),
        ),
        "text": ("a.txt", f"{name} 0.5 4 4 30 30"),
        "devkit": (f"comp4_det_val_{name}.txt", "a 0.5 4 4 30 30"),
    }[form]
    path, (index,) = write(tmp_path / "found" / file, content), custom(street, eval="all").load("eval")
    assert read_detections(path if file.endswith("json") else path.parent, index).labels.tolist() == [1]


def test_fine_tuning_keeps_the_outputs_of_a_class_that_is_spelt_otherwise():
    source = model_of("experiment=demo", "model.head.output_std=1", classes=["cat", "Cat", "caf\xe9"])
    target = model_of("experiment=demo", classes=["CAFE\u0301", "CAT", "fox"])
    old, new = (model.head.output_layers()[0].weight.detach().unflatten(0, (-1, 8)) for model in (source, target))
    fresh = new.clone()
    transfer_weights(source, target)
    assert torch.equal(new[:, 5], old[:, 7])
    assert torch.equal(new[:, 6:], fresh[:, 6:])
