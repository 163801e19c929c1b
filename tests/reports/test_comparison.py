from pathlib import Path

import pytest

from detector.evaluation.metrics import score
from detector.evaluation.resampling import resample
from detector.reports.comparison import comparison
from detector.reports.results import Result
from tests.helpers import detections_of, index_of

BOX = (0, 0, 10, 10)


def result_of(name, found_in, images=100, **more):
    index, found = index_of([[("a", BOX)]] * images, ["a"]), detections_of([(n, 0, 0.9, BOX) for n in found_in])
    settings, resampled = {"evaluation": {"best_by": "voc_map"}}, resample(index, found, coco=False)
    return Result(score(index, found) | more, Path(name), Path("out"), settings, resampled=resampled)


@pytest.mark.parametrize(
    ("found_in", "change", "verdict"),
    [
        # Their own intervals are 0.2 wide and overlap, but `a` finds all that `b` does and eight more.
        (range(42), "-0.0800", "worse by more than noise"),
        (range(58, 100), "-0.0800", "within noise"),
        (range(50), "+0.0000", "within noise"),
    ],
)
def test_models_are_compared_image_by_image(found_in, change, verdict):
    text = comparison([result_of("a", range(50)), result_of("b", found_in)])
    (line,) = [line for line in text.splitlines() if line.strip().startswith("voc_map")]
    assert "a has the highest" in text and change in line and line.endswith(verdict)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"images": 12}, {"images": 13}, "different images"),
        ({"images": 4}, {"images": 4}, "With 4 images"),
        ({"images": 12}, {"images": 12, "images_trained_on": 1}, "b was trained on some"),
    ],
)
def test_no_verdict_is_given_that_cannot_be_trusted(first, second, reason):
    text = comparison([result_of("a", [], **first), result_of("b", range(4), **second)])
    assert reason in text and "more than noise" not in text
