"""Pascal VOC's average precision, for every image and class at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.boxes import iou
from detector.datasets.index import DatasetIndex
from detector.structures import Detections

IOU_THRESHOLD = 0.5
# As the usual Python scorer has them. Some are a hair above a tenth, which can move a class by 0.001.
RECALL_LEVELS = np.arange(0, 1.1, 0.1)


@dataclass(frozen=True)
class Curve:
    """One class's detections in falling score order, less those that met an ignored box."""

    scores: np.ndarray
    correct: np.ndarray
    objects: int

    @property
    def recall(self) -> np.ndarray:
        return self.correct.cumsum() / max(self.objects, 1)

    @property
    def best_precision(self) -> np.ndarray:
        """At each detection, the best precision at its recall or any higher."""
        precision = self.correct.cumsum() / np.arange(1, len(self.correct) + 1)
        return np.maximum.accumulate(precision[::-1])[::-1]

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        return np.append(self.best_precision, 0)[np.searchsorted(self.recall, recalls)]

    def eleven_point_ap(self) -> float:
        return float(self.precision_at(RECALL_LEVELS).mean())

    def area_ap(self) -> float:
        return float(self.best_precision[self.correct].sum() / max(self.objects, 1))


class Verdicts(NamedTuple):
    """Detections in falling score order, and what became of each."""

    detections: Detections
    box: np.ndarray  # The true box of its class that it overlaps most; -1 for none.
    overlap: np.ndarray
    correct: np.ndarray
    counted: np.ndarray  # False if it met an ignored box.


def judge(index: DatasetIndex, detections: Detections) -> Verdicts:
    """In falling score order, a detection takes the box of its class that it overlaps most. At an IoU of 0.5 or
    more it is ignored if that box is difficult, and correct if the box is still free.
    """
    found = detections.select(np.argsort(-detections.scores, kind="stable"))
    classes = len(index.classes)
    box, overlap = nearest_boxes(
        found.boxes, found.images * classes + found.labels, index.boxes, index.box_images * classes + index.labels
    )
    hit = overlap >= IOU_THRESHOLD
    counted = ~(hit & np.append(index.ignored, False)[box])
    return Verdicts(found, box, overlap, first_claims(box, hit & counted), counted)


def first_claims(box: np.ndarray, claiming: np.ndarray) -> np.ndarray:
    """Of the detections that are `claiming`, the first for each box."""
    rows, first = np.flatnonzero(claiming), np.zeros_like(claiming)
    first[rows[np.unique(box[rows], return_index=True)[1]]] = True
    return first


def class_curves(verdicts: Verdicts, objects: np.ndarray) -> list[Curve]:
    """One for each class, given how many objects of each there are to find."""
    found = verdicts.detections
    rows = (np.flatnonzero(verdicts.counted & (found.labels == label)) for label in range(len(objects)))
    return [Curve(found.scores[own], verdicts.correct[own], int(objects[label])) for label, own in enumerate(rows)]


def joint_curve(verdicts: Verdicts, objects: np.ndarray) -> Curve:
    """Of all classes together."""
    return Curve(verdicts.detections.scores[verdicts.counted], verdicts.correct[verdicts.counted], int(objects.sum()))


def nearest_boxes(
    queries: np.ndarray, query_groups: np.ndarray, boxes: np.ndarray, box_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the first box of its group that it overlaps most, and their IoU; -1 and 0 for none."""
    nearest, overlap = np.full(len(queries), -1), np.zeros(len(queries))
    for active, candidates in group_pairs(query_groups, box_groups):
        values = iou(queries[active], boxes[candidates])
        better = values > overlap[active]
        nearest[active[better]], overlap[active[better]] = candidates[better], values[better]
    return nearest, overlap


def group_pairs(query_groups: np.ndarray, box_groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Round k pairs each query with the k-th box of its group, so memory never grows with the number of pairs."""
    by_group = np.argsort(box_groups, kind="stable")
    counts = np.bincount(box_groups, minlength=query_groups.max(initial=0) + 1)
    first, count = (counts.cumsum() - counts)[query_groups], counts[query_groups]
    active = np.arange(len(query_groups))
    for k in range(count.max(initial=0)):
        active = active[count[active] > k]
        yield active, by_group[first[active] + k]
