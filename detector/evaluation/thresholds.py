"""Score thresholds to use a model with: those with the best F1, and those that reach a wanted precision."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.evaluation.voc import Curve, class_curves, joint_curve, judge
from detector.structures import USUAL_THRESHOLD, Detections


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    precision: float
    recall: float
    f1: float


def choose_thresholds(index: DatasetIndex, detections: Detections, precision: float) -> dict[str, Any]:
    """Entries for metrics.json. `threshold` is always a number; a point in `thresholds` is None if there is none."""
    verdicts, objects = judge(index, detections), index.class_counts(~index.ignored)
    joint, curves = joint_curve(verdicts, objects), class_curves(verdicts, objects)

    def chosen_by(choose: Callable[[Curve], OperatingPoint | None]) -> dict[str, Any]:
        overall, *others = (point and asdict(point) for point in map(choose, [joint, *curves]))
        return {"overall": overall, "per_class": dict(zip(index.classes, others, strict=True))}

    return {
        "threshold": threshold_to_use(joint),
        "threshold_chosen_on": index.name,
        "thresholds": {
            "best_f1": chosen_by(best_f1),
            "for_precision": {"wanted": precision, **chosen_by(lambda curve: for_precision(curve, precision))},
        },
    }


def threshold_to_use(curve: Curve) -> float:
    return best.threshold if (best := best_f1(curve)) else USUAL_THRESHOLD


def best_f1(curve: Curve) -> OperatingPoint | None:
    """None if no detection is correct."""
    return _best_cut(curve, lambda hits, taken: hits / (taken + curve.objects))


def for_precision(curve: Curve, precision: float) -> OperatingPoint | None:
    """The point with the most recall among those that have this precision or more, or None if none has."""
    return _best_cut(curve, lambda hits, taken: hits * (hits / taken >= precision))


def point_at(curve: Curve, threshold: float) -> OperatingPoint:
    is_taken = curve.scores >= np.float64(threshold)  # As a plain float it would be rounded to the scores' type.
    hits, taken = int(curve.correct[is_taken].sum()), int(is_taken.sum())
    precision, recall = hits / max(taken, 1), hits / max(curve.objects, 1)
    return OperatingPoint(threshold, precision, recall, 2 * hits / max(taken + curve.objects, 1))


def _best_cut(curve: Curve, merit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> OperatingPoint | None:
    """The first place with the most merit, given how many detections are correct and how many taken down to each."""
    scores = curve.scores.astype(float)
    # Nothing is known of scores under the lowest, so a cut there stays close to it.
    following = np.append(scores[1:], scores[-1:] - np.maximum(abs(scores[-1:]) / 500, 1e-9))
    merits = merit(curve.correct.cumsum(), np.arange(1, len(scores) + 1)) * (following < scores)
    if not merits.any():
        return None
    # Halfway to the next score, so that it does not matter whether a detection must reach it or exceed it.
    last = merits.argmax()
    return point_at(curve, float(scores[last] + following[last]) / 2)
