"""Fits the paper's priors to a data set. The paper sets them by hand, and leaves this open in section 2.2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detector.models.anchors import MAX_UNCOVERED
from detector.settings.value import AUTO


def fit_scales(shapes: np.ndarray, stated: Mapping[str, Any], may_add_ratios: bool) -> dict[str, Any]:
    """Changes to a PriorBox's keys: scales that start at the smallest objects, and ratios that reach the thinnest."""
    smallest, largest = np.quantile(np.sqrt(shapes.prod(axis=1)), [MAX_UNCOVERED, 1 - MAX_UNCOVERED])
    scales = np.linspace(0.1, 1.05, len(stated["steps"]) + 1) * stated["image_size"]  # As in the paper's equation 4.
    if AUTO not in (stated["min_sizes"], stated["max_sizes"]):
        scales = np.array([*stated["min_sizes"], stated["max_sizes"][-1]])
    # Each map's cells are twice the last one's, and so should its objects be.
    growth = max(2, (largest / smallest) ** (1 / (len(scales) - 1)))
    scales = np.minimum(scales, smallest * growth ** np.arange(len(scales))).round(1).clip(min=0.1).tolist()
    fitted = {"min_sizes": scales[:-1], "max_sizes": scales[1:]}
    thinnest, more = np.quantile(shapes.max(axis=1) / shapes.min(axis=1), 1 - MAX_UNCOVERED), [3]
    while more[-1] * 1.5 < thinnest:
        more.append(2 * more[-1])
    if may_add_ratios and len(more) > 1:
        fitted["aspect_ratios"] = [sorted({*ratios, *more}) for ratios in stated["aspect_ratios"]]
    return fitted
