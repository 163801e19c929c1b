"""Whether a model is being scored on images that it was trained on."""

import logging
from typing import Any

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


def count_seen_by(checkpoint: dict[str, Any], index: DatasetIndex) -> dict[str, int]:
    """`count_trained_on` for a checkpoint. Format 1 kept no digests, only a fingerprint of the scored split."""
    if "trained_on" in checkpoint["about"]:
        return count_trained_on(index, checkpoint["about"]["trained_on"])
    scored_on = checkpoint.get("training", {}).get("data", {}).get("scoring")
    if "holdout" in checkpoint["settings"].get("data", {}) and scored_on != index.fingerprint():
        log.warning("This model does not record which images it was trained on, so some may be among these.")
    return {}
