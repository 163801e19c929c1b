"""Fits the priors or anchors of each kind of head to the boxes."""

import math

import numpy as np

from detector.boxes import shape_iou
from detector.fitting.geometry import Objects, stride_for
from detector.models.yolov2.anchors import fit_anchors
from detector.preprocessing import width_height
from detector.settings.parts import Settings

MIN_COVERAGE = 0.3  # The IoU of shapes below which no prior or anchor counts as fitting an object.
MAX_UNCOVERED = 0.02  # Of the objects.
PYRAMID_SHAPES, MAX_SHAPES = 3, 9


def uncovered(shapes: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """(M,): which of these widths and heights (M, 2) no prior (K, 2) fits."""
    return shape_iou(shapes, priors).max(axis=1) < MIN_COVERAGE


def fit_priors(objects: Objects, model: Settings, count: int | None = None) -> Settings:
    """The dotted keys that fit a head to the objects, and their values. Nothing, for a head of another kind.

    count: how many priors a cell must have. None: the usual number, or more if many objects would have none that fits.
    """
    head, strides = model["head"], model["neck"]["strides"] or model["strides"]
    if "anchors" in head:
        return {"model.head.anchors": _cluster(objects.shapes / strides[-1], count, len(head["anchors"]))}
    if "shapes" in head:
        in_cells = objects.shapes / stride_for(objects.across).clip(strides[0], strides[-1])[:, None]
        # Priors narrower than a cell would leave gaps between them, for an object to fall into.
        return {"model.head.shapes": _cluster(in_cells.clip(min=1), count, PYRAMID_SHAPES)}
    if "priors" in head:
        to_stated = head["priors"]["image_size"] / math.sqrt(math.prod(width_height(model["window"] or model["size"])))
        fitted = _fit_prior_box(objects.shapes * to_stated, head["priors"], may_add=count is None)
        return {f"model.head.priors.{key}": value for key, value in fitted.items()}
    return {}


def _fit_prior_box(shapes: np.ndarray, stated: Settings, may_add: bool) -> Settings:
    """The paper's priors, with scales that start at the smallest objects, and ratios that reach the thinnest."""
    smallest, largest = np.quantile(np.sqrt(shapes.prod(axis=1)), [MAX_UNCOVERED, 1 - MAX_UNCOVERED])
    scales = np.array([*stated["min_sizes"], stated["max_sizes"][-1]])
    # Each map's cells are twice the last one's, and so should its objects be.
    growth = max(2, (largest / smallest) ** (1 / (len(scales) - 1)))
    scales = np.minimum(scales, smallest * growth ** np.arange(len(scales))).round(1).clip(min=0.1).tolist()
    fitted: Settings = {"min_sizes": scales[:-1], "max_sizes": scales[1:]}
    thinnest, more = np.quantile(shapes.max(axis=1) / shapes.min(axis=1), 1 - MAX_UNCOVERED), [3]
    while more[-1] * 1.5 < thinnest:
        more.append(2 * more[-1])
    if may_add and len(more) > 1:
        fitted["aspect_ratios"] = [sorted({*ratios, *more}) for ratios in stated["aspect_ratios"]]
    return fitted


def _cluster(shapes: np.ndarray, count: int | None, least: int) -> list[list[float]]:
    distinct = len(np.unique(shapes, axis=0))
    for tried in [count] if count else range(min(least, distinct), min(max(least, MAX_SHAPES), distinct) + 1):
        anchors = fit_anchors(shapes, tried)
        if uncovered(shapes, anchors).mean() <= MAX_UNCOVERED:
            break
    return anchors.round(2).clip(min=0.01).tolist()
