"""COCO's matching, for all images at once. Resampling needs each detection's outcome, and not just the figures."""

import numpy as np

from detector.boxes import area, intersection, iou
from detector.datasets.index import DatasetIndex
from detector.evaluation.coco import detection_limit, ranks_by_id
from detector.evaluation.voc import group_pairs
from detector.structures import Detections

IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)


def match_as_coco(index: DatasetIndex, detections: Detections) -> tuple[Detections, np.ndarray, np.ndarray]:
    """The D detections that count, best first, and for each of `IOUS` which are correct and which wrong: (10, D).

    A detection takes the free box of its class that it overlaps most. Failing that, it is ignored if it is in a crowd.
    """
    classes = len(index.classes)
    found = detections.select(np.lexsort((ranks_by_id(index)[detections.images], -detections.scores)))
    found = found.select(_places_in_groups(found.images * classes + found.labels) < detection_limit(index, found))

    pairs: list[tuple[int, float, int]] = []
    in_crowd, ignored = np.zeros(len(found.scores)), index.ignored
    for rows, boxes in group_pairs(found.images * classes + found.labels, index.box_images * classes + index.labels):
        own, true, is_crowd = found.boxes[rows].astype(float), index.boxes[boxes].astype(float), ignored[boxes]
        in_crowd[rows] = np.maximum(in_crowd[rows], is_crowd * intersection(own, true) / (area(own) + 1e-30))
        overlaps = iou(own, true)
        near = ~is_crowd & (overlaps >= IOUS[0])
        pairs += zip(rows[near].tolist(), overlaps[near].tolist(), boxes[near].tolist(), strict=True)
    pairs.sort(key=lambda pair: (pair[0], -pair[1], -pair[2]))  # Of equal overlaps, pycocotools takes the last.

    correct = np.zeros((len(IOUS), len(found.scores)), bool)
    for level, least in enumerate(IOUS.tolist()):
        finders: dict[int, int] = {}
        last = -1
        for row, overlap, box in pairs:
            if overlap >= least and row != last and box not in finders:
                finders[box] = last = row
        correct[level, [*finders.values()]] = True
    return found, correct, ~correct & (in_crowd < IOUS[:, None])


def _places_in_groups(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many of its group come before it."""
    order, places = np.argsort(groups, kind="stable"), np.empty_like(groups)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places
