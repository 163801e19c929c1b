import json

import lxml.html
import pytest

from detector.evaluation.errors import ErrorAnalysis
from detector.reports.outputs import EvaluationSettings, write_evaluation
from tests.helpers import detections_of, index_of

A, B, C, FAR = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (100, 100, 110, 110)
INDEX = index_of([[("cat", A), ("cat", B)], [("dog", C)]], ["cat", "dog"])
FOUND = [(0, 0, 0.6, A), (1, 1, 0.5, C)]
LAST_CAT = (0, 0, 0.4, B)


def report_of(index, found, folder, best_by="voc07_map", **options):
    settings = EvaluationSettings(None, False, "auto", best_by, 0.9, True)
    write_evaluation(folder, index, found, settings.score(index, found), settings, **options)
    return lxml.html.parse(folder / "report.html").getroot()


@pytest.mark.parametrize(
    ("kind", "rows", "cost"),
    [
        # The cats' AP is 2/3, 5/6, 1/4 or 1/2, and the dog's is 1, or 1/2 behind a false one.
        ("background", [(0, 0, 0.9, FAR), LAST_CAT], 1 - (2 / 3 + 1) / 2),
        ("duplicate", [(0, 0, 0.55, A), LAST_CAT], 1 - (5 / 6 + 1) / 2),
        ("position", [(0, 0, 0.9, (26, 0, 36, 10))], 1 - (1 / 4 + 1) / 2),
        ("class", [(0, 1, 0.9, B)], 1 - (1 / 2 + 1 / 2) / 2),
        ("miss", [], 1 - (1 / 2 + 1) / 2),
    ],
)
def test_a_lone_error_costs_the_whole_gap(kind, rows, cost):
    kinds = ErrorAnalysis(INDEX, detections_of(FOUND + rows)).kinds()
    assert {name: found.count for name, found in kinds.items()} == dict.fromkeys(kinds, 0) | {kind: 1}
    assert {name: found.cost for name, found in kinds.items()} == pytest.approx(dict.fromkeys(kinds, 0) | {kind: cost})


def test_the_best_threshold_and_the_confusions_at_it():
    analysis = ErrorAnalysis(INDEX, detections_of([*FOUND, (0, 1, 0.9, B), (1, 0, 0.8, FAR), (1, 0, 0.1, FAR)]))
    assert vars(analysis.best) == pytest.approx({"threshold": 0.3, "precision": 1 / 2, "recall": 2 / 3, "f1": 4 / 7})
    assert analysis.confusion().tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert [counts.tolist() for counts in analysis.mistakes_per_image()] == [[1, 1], [1, 0]]


@pytest.mark.parametrize("rows", [[], [(0, 1, 0.9, A), (0, 0, 0.5, A)]])
def test_names_stay_text_and_the_page_needs_nothing_else(rows, tmp_path):
    names = ['<script>alert("x")</script>', '" onmouseover="x {{ 7*7 }}']
    index, found = index_of([[(names[0], A), (names[1], B)]], names), detections_of(rows)
    curves = {"Loss": [{"step": 1, "total": 3.0}, {"step": 2, "total": 1.0}]}
    page = report_of(index, found, tmp_path, curves=curves)
    assert all(name in page.text_content() for name in names)
    assert not page.xpath("//script | //link | //*[@onmouseover] | //*[@src and not(starts-with(@src, 'data:'))]")


@pytest.mark.parametrize(("best_by", "first"), [("coco_ap", "mAP50 "), ("voc07_map", "voc07_map")])
def test_the_page_leads_with_the_kind_of_score_that_chooses(best_by, first, tmp_path):
    assert first in report_of(INDEX, detections_of(FOUND), tmp_path, best_by).find_class("cards")[0][0].text_content()


@pytest.mark.parametrize(("wrong_every", "shown"), [(100, ["wrong class", "missing"]), (2, [])])
def test_only_a_model_that_is_usually_right_casts_doubt_on_labels(wrong_every, shown, tmp_path):
    """Both models see a cat that has no label, and one that is labelled as a dog, with the same scores."""
    index = index_of([[("cat" if n % wrong_every else "dog", A)] for n in range(41)], ["cat", "dog"])
    rows = [(0, 0, 0.95, A), (0, 0, 0.9, FAR), *((n, 0, 1 - n / 100, A) for n in range(1, 41))]
    page = report_of(index, detections_of(rows), tmp_path)
    assert [figure.findtext(".//b") for figure in page.find_class("suspect")] == shown
    listed = json.loads((tmp_path / "label_errors.json").read_text())
    assert len(listed) >= 2 and [entry["kind"] for entry in listed if entry["likely"]] == shown
