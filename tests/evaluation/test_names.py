"""Any name that a file system or a label file can hold gets through every output of an evaluation."""

import json
import os

import lxml.html
import numpy as np
import pytest

from detector.datasets.indexing import build_index
from detector.datasets.labels import LabelledImage, Split
from detector.evaluation.devkit import read_devkit
from detector.evaluation.metrics import metrics_tables, score
from detector.evaluation.result_files import read_detections
from detector.reports.outputs import EvaluationSettings, write_evaluation, write_metrics
from detector.runtime.console import render
from tests.helpers import detections_of, write_picture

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
    write_evaluation(tmp_path, index, found, metrics, EvaluationSettings(None, True, backend, "voc07_map", True))
    write_metrics(tmp_path, metrics)

    assert json.loads((tmp_path / "metrics.json").read_text("utf-8")) == metrics
    assert len({path.name.casefold() for path in (tmp_path / "results").iterdir()}) == len(CLASSES)
    for again in (read_devkit(tmp_path / "results", index), read_detections(tmp_path / "results.json", index)):
        np.testing.assert_equal(tuple(again.select(again.labels.argsort())), tuple(found))
    table = render(*metrics_tables(metrics))
    assert "two\\nlines" in table
    for text in (table, lxml.html.parse(tmp_path / "report.html").getroot().text_content()):
        assert "\\x1b[2J" in text
        assert "\x1b" not in text
