"""Which detections an application is given. mAP counts the others too."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from detector.boxes import iou
from detector.errors import DetectorError, suggest
from detector.names import match_names
from detector.ranges import Fraction
from detector.structures import USUAL_THRESHOLD, Detections

log = logging.getLogger(__name__)

Threshold = Fraction | Literal["stored", "per_class", "for_precision"] | dict[str, Fraction]
SAME_OBJECT_IOU = 0.7  # A rider overlaps a bicycle by less than this.
STORED_SETS = {"per_class": "best_f1", "for_precision": "for_precision"}  # Their names in metrics.json.


@dataclass(frozen=True)
class Reporting:
    thresholds: tuple[float, ...]  # For each class, the score that a box must exceed.
    one_class: bool = True  # Of two boxes on one object, keep only the better, whatever their classes.

    @staticmethod
    def of(threshold: Any, one_class: bool, classes: list[str], checkpoint: Mapping[str, Any]) -> "Reporting":
        """From what a user gave as `threshold`, and what the checkpoint stores."""
        about = checkpoint["about"]
        if threshold in (*STORED_SETS,):
            threshold = _stored_set(threshold, checkpoint)
        thresholds = np.broadcast_to(about.get("threshold", USUAL_THRESHOLD), len(classes)).astype(float)
        if isinstance(threshold, Mapping):
            labels = match_names([*map(str, threshold)], classes)
            for name, value in threshold.items():
                if str(name) not in labels:
                    raise DetectorError(f"threshold names '{name}', which is no class. {suggest(str(name), classes)}")
                thresholds[labels[str(name)]] = _checked(value)
        elif threshold != "stored":
            thresholds[:] = _checked(threshold)
        return Reporting((*thresholds.tolist(),), one_class)

    def __call__(self, found: Detections) -> Detections:
        """Of one image's detections, best first."""
        found = found.select(found.scores > np.array(self.thresholds, found.scores.dtype)[found.labels])
        if not self.one_class:
            return found
        is_second = np.zeros(len(found.scores), bool)
        for label in np.unique(found.labels):  # One class at a time, since a scan has thousands of boxes.
            own, others = np.flatnonzero(found.labels == label), np.flatnonzero(found.labels != label)
            overlaps = iou(found.boxes[own, None], found.boxes[others]) > SAME_OBJECT_IOU
            is_second[own] = (overlaps & (others < own[:, None])).any(axis=1)
        return found.select(~is_second)


def _stored_set(kind: str, checkpoint: Mapping[str, Any]) -> dict[str, float]:
    if "thresholds" not in checkpoint["about"]:
        raise DetectorError(f"threshold={kind} needs the model.pt of a finished run, unlike {checkpoint['path']}.")
    points = checkpoint["about"]["thresholds"][STORED_SETS[kind]]["per_class"]
    if unknown := [name for name, point in points.items() if not point]:
        log.warning("No threshold was found for these classes, which get the stored one: %s", ", ".join(unknown))
    return {name: point["threshold"] for name, point in points.items() if point}


def _checked(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 <= value <= 1:
        raise DetectorError(
            "threshold must be a number from 0 to 1, one for each of some classes, stored, per_class or "
            f"for_precision, not {value!r}."
        )
    return float(value)
