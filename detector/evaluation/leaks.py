"""Whether a model is being scored on images that it was trained on."""

import logging
from typing import Any

import numpy as np

from detector.data.index import DatasetIndex

log = logging.getLogger(__name__)


def count_trained_on(index: DatasetIndex, checkpoint: dict[str, Any]) -> dict[str, int]:
    """Warns of such images, and returns their count as an entry for metrics.json. Files are known by their content."""
    trained_on = checkpoint["about"].get("trained_on")
    if trained_on is None:  # Format 1 kept no digests, only a fingerprint of the split that it was scored on.
        scored_on = checkpoint.get("training", {}).get("data", {}).get("scoring")
        if "holdout" in checkpoint["settings"].get("data", {}) and scored_on != index.fingerprint():
            log.warning("This model does not record which images it was trained on, so some may be among these.")
        return {}
    seen = np.flatnonzero(np.isin(index.content_digests(), trained_on.numpy()))
    if not len(seen):
        return {}
    log.warning(
        "The model was trained on %d of these %d images, such as %s, so the scores flatter it.",
        len(seen), len(index), index.paths[seen[0]],
    )  # fmt: skip
    return {"images_trained_on": len(seen)}
