"""Whether a model is being scored on images that it was trained on."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from detector.datasets.index import DatasetIndex

log = logging.getLogger(__name__)


def count_trained_on(index: DatasetIndex, trained_on: ArrayLike) -> dict[str, int]:
    """Warns of images whose content has one of these digests, and returns their count as an entry for metrics.json."""
    seen = np.flatnonzero(np.isin(index.content_digests(), np.asarray(trained_on)))
    if not len(seen):
        return {}
    log.warning(
        "The model was trained on %d of these %d images, such as %s, so the scores flatter it.",
        len(seen), len(index), index.paths[seen[0]],
    )  # fmt: skip
    return {"images_trained_on": len(seen)}
