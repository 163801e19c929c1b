"""How much a score owes to the choice of images: a bootstrap.

Detections are matched once. Drawing an image twice then only counts its objects and its detections twice.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from detector.datasets.index import DatasetIndex
from detector.evaluation.coco_matching import RECALLS, match_as_coco
from detector.evaluation.voc import RECALL_LEVELS, judge
from detector.structures import Detections

Resampled = dict[str, np.ndarray]  # Each score's value (R,) in R resamples; NaN in one that has no objects.
Share = Callable[[np.ndarray], np.ndarray]

FEWEST_IMAGES = 10  # On fewer, resampling sees too little of the variety of images to tell anything.
# A large split has a narrow interval, whose ends fewer resamples place as precisely.
RESAMPLES, DRAWS = (200, 1000), 2_000_000


def draw_weights(images: int) -> np.ndarray:
    """(N, R): how often each of R resamples has each image. They are the same for any model, so its scores pair up."""
    rng, resamples = np.random.default_rng(0), np.clip(DRAWS // images, *RESAMPLES)
    counts = [np.bincount(rng.integers(images, size=images), minlength=images) for _ in range(resamples)]
    return np.stack(counts, axis=1, dtype=np.float32)


def resample(index: DatasetIndex, detections: Detections, coco: bool) -> Resampled:
    """The headline scores in each resample of a split's images."""
    weights = draw_weights(len(index))
    return weighted_voc(index, detections, weights) | (weighted_coco(index, detections, weights) if coco else {})


def interval(values: np.ndarray) -> dict[str, float]:
    """The middle 95% of a score's resamples, or of the differences between two models' resamples."""
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return {"low": low, "high": high}


def intervals(resampled: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
    return {name: interval(values) for name, values in resampled.items()}


def weighted_voc(index: DatasetIndex, detections: Detections, weights: np.ndarray) -> Resampled:
    """VOC's two mAPs, with the images counted as often as each column of `weights` (N, R) says."""
    found, _, _, correct, counted = judge(index, detections)
    shares: list[Share] = [partial(_share_of_levels, RECALL_LEVELS), np.asarray]
    eleven_point, by_area = _mean_aps(index, found, correct[None], (counted & ~correct)[None], weights, shares)[0]
    return {"voc07_map": eleven_point, "voc_map": by_area}


def weighted_coco(index: DatasetIndex, detections: Detections, weights: np.ndarray) -> Resampled:
    """Likewise for COCO's three headline scores."""
    by_iou = _mean_aps(index, *match_as_coco(index, detections), weights, [partial(_share_of_levels, RECALLS)])[:, 0]
    return {"coco_ap": by_iou.mean(axis=0), "coco_ap50": by_iou[0], "coco_ap75": by_iou[5]}


def _mean_aps(
    index: DatasetIndex,
    found: Detections,
    correct: np.ndarray,
    wrong: np.ndarray,
    weights: np.ndarray,
    shares: list[Share],
) -> np.ndarray:
    """(T, S, R), from the outcomes (T, D) at T IoUs of detections in falling score order.

    Each of the S `shares` is a way of averaging a curve: it says how much of the average lies up to a given recall.
    """
    rows = ~index.ignored
    objects = _tally(index.labels[rows], index.box_images[rows], len(index.classes), weights).astype(float)
    sums = np.zeros((len(correct), len(shares), weights.shape[1]))
    for label in np.flatnonzero(objects.any(axis=1)):
        own = np.flatnonzero(found.labels == label)
        for level in range(len(correct)):
            hits, precision = _curves(found.images[own], correct[level, own], wrong[level, own], weights)
            recall = hits / objects[label].clip(min=1)
            sums[level] += [(np.diff(share(recall), axis=0, prepend=0) * precision).sum(axis=0) for share in shares]
    classes = np.count_nonzero(objects, axis=0)
    return sums / np.where(classes, classes, np.nan)


def _curves(
    images: np.ndarray, correct: np.ndarray, wrong: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(K, R) each: at a class's K correct detections, how many are correct so far, and the best precision from there.

    A curve rises only at those, so the wrong ones between them, which are far more, need only be counted.
    """
    hits, following = weights[images[correct]].cumsum(axis=0), correct.cumsum()
    matter = wrong & (following < len(hits))
    false = _tally(following[matter], images[matter], len(hits), weights).cumsum(axis=0)
    precision = hits / (hits + false).clip(min=1).astype(float)
    return hits, np.maximum.accumulate(precision[::-1])[::-1]


def _tally(bins: np.ndarray, images: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """(count, R): how many things each bin has in each resample, given the bin and the image of each thing."""
    return csr_array((np.ones(len(bins), weights.dtype), (bins, images)), (count, len(weights))) @ weights


def _share_of_levels(levels: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return np.searchsorted(levels, recall, side="right") / len(levels)
