import lxml.html
import pytest

from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.metrics import score
from detector.evaluation.suspects import find_suspects
from detector.reports.page import write_report
from tests.helpers import detections_of, index_of

A, B, C, FAR = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (100, 100, 110, 110)
INDEX = index_of([[("cat", A), ("cat", B)], [("dog", C)]], ["cat", "dog"])
FOUND = [(0, 0, 0.6, A), (1, 1, 0.5, C)]
LAST_CAT = (0, 0, 0.4, B)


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
    assert vars(analysis.best) == pytest.approx({"threshold": 0.5, "precision": 1 / 2, "recall": 2 / 3, "f1": 4 / 7})
    assert analysis.confusion().tolist() == [[1, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert [counts.tolist() for counts in analysis.mistakes_per_image()] == [[1, 1], [1, 0]]


@pytest.mark.parametrize("rows", [[], [(0, 1, 0.9, A), (0, 0, 0.5, A)]])
def test_names_stay_text_and_the_page_needs_nothing_else(rows, tmp_path):
    names = ['<script>alert("x")</script>', '" onmouseover="x {{ 7*7 }}']
    index, found = index_of([[(names[0], A), (names[1], B)]], names), detections_of(rows)
    curves = {"Loss": [{"step": 1, "total": 3.0}, {"step": 2, "total": 1.0}]}
    analysis = ErrorAnalysis(index, found)
    write_report(tmp_path / "report.html", analysis, find_suspects(analysis), score(index, found), curves)
    page = lxml.html.parse(tmp_path / "report.html").getroot()
    assert all(name in page.text_content() for name in names)
    assert not page.xpath("//script | //link | //*[@onmouseover] | //*[@src and not(starts-with(@src, 'data:'))]")
