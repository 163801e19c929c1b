import numpy as np
import pytest

from detector.evaluation.thresholds import choose_thresholds
from tests.helpers import detections_of, index_of

BOX, FAR = (0, 0, 10, 10), (50, 50, 60, 60)


@pytest.mark.parametrize("seed", range(3))
def test_no_other_threshold_does_better(seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.integers(2, size=60), rng.integers(1, 20, 60).astype(np.float32) / 20
    is_right = rng.random(60) < scores
    index = index_of([[("ab"[label], BOX)] for label in labels], ["a", "b"])
    found = detections_of([(n, labels[n], 0, BOX if is_right[n] else FAR) for n in range(60)])._replace(scores=scores)
    chosen = choose_thresholds(index, found, precision=0.7)

    def figures(own, kept):
        hits = (own & kept & is_right).sum()
        precision, recall = hits / max((own & kept).sum(), 1), hits / own.sum()
        return {"precision": precision, "recall": recall, "f1": hits and 2 / (1 / precision + 1 / recall)}

    for name, own in {None: labels >= 0, "a": labels == 0, "b": labels == 1}.items():
        best, precise = (kind["per_class"][name] if name else kind["overall"] for kind in chosen["thresholds"].values())
        tried = [figures(own, scores >= value) for value in scores]
        assert best["f1"] == pytest.approx(max(each["f1"] for each in tried))
        assert precise["recall"] == max(each["recall"] for each in tried if each["precision"] >= 0.7)
        assert precise["precision"] >= 0.7
        for point in (best, precise):  # `predict` keeps what exceeds a threshold.
            assert point == pytest.approx(figures(own, scores > point["threshold"]) | {"threshold": point["threshold"]})
    assert chosen["threshold"] == chosen["thresholds"]["best_f1"]["overall"]["threshold"]


@pytest.mark.parametrize("rows", [[], [(0, 0, 0.01, FAR)]])
def test_a_model_that_finds_nothing_keeps_the_usual_threshold(rows):
    chosen = choose_thresholds(index_of([[("a", BOX)]], ["a"]), detections_of(rows), 0.9)
    assert chosen["threshold"] == 0.25
    assert chosen["thresholds"]["best_f1"] == {"overall": None, "per_class": {"a": None}}


def test_a_precision_that_is_out_of_reach_has_no_threshold():
    chosen = choose_thresholds(
        index_of([[("a", BOX)]], ["a"]), detections_of([(0, 0, 0.9, FAR), (0, 0, 0.5, BOX)]), 0.9
    )
    assert chosen["thresholds"]["for_precision"] == {"wanted": 0.9, "overall": None, "per_class": {"a": None}}
    assert 0.49 < chosen["threshold"] < 0.5
