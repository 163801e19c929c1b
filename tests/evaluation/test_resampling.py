import numpy as np
import pytest

from detector.evaluation.metrics import score
from detector.evaluation.resampling import draw_weights, intervals, resample, weighted_coco
from detector.reports.outputs import EvaluationSettings
from tests.evaluation.test_scores import BOX, random_case
from tests.helpers import detections_of, index_of

COCO = ("coco_ap", "coco_ap50", "coco_ap75")


@pytest.mark.parametrize("seed", range(2))
def test_each_resample_scores_as_a_data_set_made_of_copies_does(seed):
    images, rows = random_case(seed)
    images[0] = [*images[0], ("rare", BOX)]  # Some resamples lack this class.
    rows = [(n, label, value + k * 1e-6, box) for k, (n, label, value, box) in enumerate([*rows, (0, 3, 0.5, BOX)])]
    classes, weights = [*"abc", "rare"], draw_weights(len(images))
    resampled = resample(index_of(images, classes), detections_of(rows), coco=True)
    assert (weights.sum(axis=0) == len(images)).all() and 0 < np.count_nonzero(weights[0, :6]) < 6
    for number in range(6):
        drawn = np.repeat(np.arange(len(images)), weights[:, number].astype(int))
        copies = [(new, *row[1:]) for new, old in enumerate(drawn) for row in rows if row[0] == old]
        slow = score(index_of([images[n] for n in drawn], classes), detections_of(copies), True, "pycocotools")
        assert {name: values[number] for name, values in resampled.items()} == pytest.approx(
            {name: slow[name] for name in ("voc07_map", "voc_map", *COCO)}, abs=1e-9
        )


def test_the_score_that_chooses_best_pt_is_pycocotools_own():
    """With equal scores, equal overlaps, and more detections in an image than count."""
    images, rows = random_case(5)
    images[1] = [("a", (0, 0, 20, 20)), ("a", (4, 0, 24, 20))]
    rows += [(1, 0, 0.99, (2, 0, 22, 20)), (1, 0, 0.98, (0, 0, 20, 20))]
    images[2] = [("b", BOX)]
    rows += [(2, 1, 0.002, (500, 500, 510, 510))] * 100 + [(2, 1, 0.001, BOX)]
    index, found = index_of(images, list("abc")), detections_of(rows)
    settings = EvaluationSettings(None, False, "pycocotools", "coco_ap", 0.9, False)
    quick, final = settings.score(index, found, final=False), settings.score(index, found)
    assert [quick[name] for name in COCO] == pytest.approx([final[name] for name in COCO], abs=1e-12)


def test_the_interval_of_a_plain_share_is_the_binomial_one():
    """With one object an image and no wrong detections, the area under the curve is the share that is found."""
    index, found = index_of([[("a", BOX)]] * 400, ["a"]), detections_of([(n, 0, 0.9, BOX) for n in range(200)])
    margin = 1.96 * np.sqrt(0.5 * 0.5 / 400)
    expected = {"low": 0.5 - margin, "high": 0.5 + margin}
    assert intervals(resample(index, found, coco=False))["voc_map"] == pytest.approx(expected, abs=0.005)


def test_resamples_with_no_objects_are_passed_over():
    index = index_of([[("a", BOX)], [], []], ["a"])
    for rows, value in [([], 0), ([(0, 0, 0.9, BOX)], 1)]:
        for ends in intervals(resample(index, detections_of(rows), coco=True)).values():
            assert ends == pytest.approx({"low": value, "high": value})
    assert np.isnan(weighted_coco(index, detections_of([]), np.array([[0.0], [1], [2]]))["coco_ap"])
