"""Why a score is what it is: kinds of error and their costs, confusions, the worst images."""

from dataclasses import dataclass

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.evaluation.thresholds import point_at, threshold_to_use
from detector.evaluation.voc import (
    IOU_THRESHOLD,
    Verdicts,
    class_curves,
    first_claims,
    joint_curve,
    judge,
    nearest_boxes,
)
from detector.structures import Detections

NEAR_IOU = 0.1  # Below this a detection is on the background.


@dataclass(frozen=True)
class ErrorKind:
    count: int  # At the operating point.
    cost: float  # What the area mAP would gain if errors of this kind alone were put right.


class ErrorAnalysis:
    def __init__(self, index: DatasetIndex, detections: Detections, threshold: float | None = None) -> None:
        """Counts are taken at `threshold`, or else at the one with the best F1 on these images."""
        self.index = index
        self.verdicts = verdicts = judge(index, detections)
        self.objects = index.class_counts(~index.ignored)
        self.curves = class_curves(verdicts, self.objects)
        found = verdicts.detections
        self.any_box, self.any_overlap = nearest_boxes(found.boxes, found.images, index.boxes, index.box_images)
        self.wrong = verdicts.counted & ~verdicts.correct
        self.joint = joint_curve(verdicts, self.objects)
        self.best = point_at(self.joint, threshold_to_use(self.joint) if threshold is None else threshold)
        self.shown = verdicts.counted & (found.scores >= self.best.threshold)

    def kinds(self) -> dict[str, ErrorKind]:
        verdicts = self.verdicts
        duplicate = self.wrong & (verdicts.overlap >= IOU_THRESHOLD)
        position = self.wrong & ~duplicate & (verdicts.overlap >= NEAR_IOU) & (self.any_overlap < IOU_THRESHOLD)
        background = self.wrong & (self.any_overlap < NEAR_IOU)
        other_class = self.wrong & ~(duplicate | position | background)
        meant = np.where(position, verdicts.box, self.any_box)  # The object that a wrong detection was after.

        def missed(among: np.ndarray) -> np.ndarray:
            aimed_at = meant[(position | other_class) & among]
            return self._not_among(np.concatenate([verdicts.box[verdicts.correct & among], aimed_at]))

        base = self._mean_ap(verdicts, self.objects)
        kinds = {}
        wrong = {"class": other_class, "position": position, "duplicate": duplicate, "background": background}
        for name, rows in wrong.items():
            mended = self._mend(rows, meant if name in ("class", "position") else None)
            kinds[name] = ErrorKind(int((rows & self.shown).sum()), self._mean_ap(mended, self.objects) - base)
        never_seen = self.index.class_counts(missed(verdicts.counted))
        cost = self._mean_ap(verdicts, self.objects - never_seen) - base
        return kinds | {"miss": ErrorKind(int(missed(self.shown).sum()), cost)}

    def confusion(self) -> np.ndarray:
        """(C + 1, C + 1) at the operating point: rows are true classes, columns detected ones, and the last is none."""
        verdicts, index, nothing = self.verdicts, self.index, len(self.index.classes)
        correct = verdicts.correct & self.shown
        free = np.append(self._not_among(verdicts.box[correct]), False)
        on_free_box = self.wrong & self.shown & (self.any_overlap >= IOU_THRESHOLD) & free[self.any_box]
        confused = first_claims(self.any_box, on_free_box & (index.labels[self.any_box] != verdicts.detections.labels))
        box = np.where(correct, verdicts.box, self.any_box)
        truth = np.where(correct | confused, index.labels[box], nothing)
        matrix = np.zeros((nothing + 1, nothing + 1), int)
        np.add.at(matrix, (truth[self.shown], verdicts.detections.labels[self.shown]), 1)
        matrix[:nothing, nothing] = index.class_counts(self._not_among(box[correct | confused]))
        return matrix

    def mistakes_per_image(self) -> tuple[np.ndarray, np.ndarray]:
        """(N,) each, at the operating point: wrong detections, and objects not found."""
        not_found = self._not_among(self.verdicts.box[self.verdicts.correct & self.shown])
        wrong_images = self.verdicts.detections.images[self.wrong & self.shown]
        missed_images, count = self.index.box_images[not_found], len(self.index)
        return np.bincount(wrong_images, minlength=count), np.bincount(missed_images, minlength=count)

    def _mend(self, rows: np.ndarray, meant: np.ndarray | None) -> Verdicts:
        """Drops these detections, except that the best one after each object that nothing found becomes correct."""
        verdicts = self.verdicts
        if meant is None:
            return verdicts._replace(counted=verdicts.counted & ~rows)
        free = np.append(self._not_among(verdicts.box[verdicts.correct]), False)
        promoted = first_claims(meant, rows & free[meant])
        labels = np.where(promoted, self.index.labels[meant], verdicts.detections.labels)
        return verdicts._replace(
            detections=verdicts.detections._replace(labels=labels),
            correct=verdicts.correct | promoted,
            counted=verdicts.counted & (promoted | ~rows),
        )

    def _not_among(self, boxes: np.ndarray) -> np.ndarray:
        """(M,): the objects to be found, other than these."""
        rest = ~self.index.ignored
        rest[boxes] = False
        return rest

    def _mean_ap(self, verdicts: Verdicts, objects: np.ndarray) -> float:
        """A class left with nothing to find counts as solved."""
        aps = np.array([curve.area_ap() if curve.objects else 1 for curve in class_curves(verdicts, objects)])
        return float(aps[self.objects > 0].mean())
