"""Fits anchors to a data set's boxes by k-means, with 1 - IoU as the distance.

See "Dimension Clusters" in section 2 of Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", arXiv:1612.08242.
"""

import numpy as np

from detector.boxes import shape_iou
from detector.errors import DetectorError

RESTARTS, ROUNDS, MAX_SHAPES = 8, 100, 20_000
MIN_COVERAGE = 0.3  # The IoU of shapes below which no prior or anchor counts as fitting an object.
MAX_UNCOVERED = 0.02  # Of the objects.
MAX_ANCHORS = 9


def uncovered(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(M,): which of these widths and heights (M, 2) no anchor (K, 2) fits."""
    return shape_iou(shapes, anchors).max(axis=1) < MIN_COVERAGE


def covering_anchors(shapes: np.ndarray, count: int | None, usual: int) -> list[list[float]]:
    """Returns `count` anchors; or given None the `usual` number, and more if many objects would have none that fits."""
    distinct = len(np.unique(shapes, axis=0))
    for tried in [count] if count else range(min(usual, distinct), min(MAX_ANCHORS, distinct) + 1):
        anchors = fit_anchors(shapes, tried)
        if uncovered(shapes, anchors).mean() <= MAX_UNCOVERED:
            break
    return anchors.round(2).clip(min=0.01).tolist()


def mean_iou(shapes: np.ndarray, anchors: np.ndarray) -> float:
    """Returns the mean IoU of widths and heights (N, 2) with the anchor that fits each best."""
    return float(shape_iou(shapes, anchors).max(axis=1).mean())


def fit_anchors(shapes: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """Clusters widths and heights (N, 2) several times, and returns the best anchors (count, 2), smallest first."""
    rng = np.random.default_rng(seed)
    shapes = rng.permutation(shapes)[:MAX_SHAPES]
    distinct = np.unique(shapes, axis=0)
    if not 0 < count <= len(distinct):
        raise DetectorError(f"count must be from 1 to {len(distinct)}, the number of distinct box shapes, not {count}.")
    runs = [_k_means(shapes, rng.choice(distinct, count, replace=False)) for _ in range(RESTARTS)]
    best = max(runs, key=lambda anchors: mean_iou(shapes, anchors))
    return best[best.prod(axis=1).argsort()]


def _k_means(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    for _ in range(ROUNDS):
        nearest = shape_iou(shapes, anchors).argmax(axis=1)
        members = (shapes[nearest == cluster] for cluster in range(len(anchors)))
        # Medians, since a few large boxes would drag a mean away from the best IoU.
        moved = np.array(
            [np.median(own, axis=0) if len(own) else old for own, old in zip(members, anchors, strict=True)]
        )
        if (moved == anchors).all():
            break
        anchors = moved
    return anchors
