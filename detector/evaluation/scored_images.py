"""Which images `eval` scores, and which of those are near copies of training images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from detector.datasets.discovery.custom import Custom
from detector.datasets.discovery.history import History
from detector.datasets.discovery.holdout import HOLD_OUT, divided, hold_out
from detector.datasets.discovery.reading import image_files
from detector.datasets.index import DatasetIndex
from detector.datasets.near_copies import originals, thumbnails
from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.evaluation.metrics import restricted
from detector.evaluation.result_files import read_detections
from detector.settings.parts import build
from detector.settings.value import Settings
from detector.structures import Detections
from detector.text import counted

log = logging.getLogger(__name__)

UNSEEN = "unseen by all"


def load_for_model(settings: Settings, checkpoint: dict[str, Any]) -> DatasetIndex:
    """The split for scoring. In a user's data that has none, it is every image that the model has not seen."""
    from detector.models.migrations import with_hold_out

    if not isinstance(source := build(settings.data), Custom):
        return source.load("eval")[0]
    stored, history = checkpoint["settings"], History.of(checkpoint["about"])

    @cache
    def training_files() -> list[str]:
        """A checkpoint holds no pictures, so they are sought here, and where a user's data was at the time."""
        roots = [*source.roots, *(data_roots(stored) if stored.get("data.holdout") else [])]
        is_known = len(history.trained_on) > 0
        return (
            history.among_trained([f for root in dict.fromkeys(roots) for f in image_files(root)]) if is_known else []
        )

    source.divide = with_hold_out(checkpoint, source.root, partial(history.unseen, training_files=training_files))
    (index,) = source.load("eval")
    return index if source.pool else _with_near_copies(index, training_files())


def fair_to_all(splits: Sequence[DatasetIndex], trained_on: Sequence[np.ndarray]) -> list[DatasetIndex]:
    """Each model's split, cut down to the images that all of them have and that no model was trained on.

    A near copy of a training image stays only if it flatters every model, and is then reported as usual.
    """
    first, copies = splits[0], [{*split.near_copies} for split in splits]
    unseen = first.paths[~np.isin(first.content_digests, np.concatenate(trained_on))].tolist()
    kept = {*unseen}.intersection(*(split.paths.tolist() for split in splits))
    kept -= set.union(*copies) - set.intersection(*copies)
    is_whole = all(len(split) == len(kept) for split in splits)
    shared = [
        replace(
            split.select(np.isin(split.paths, [*kept])),
            name=split.name if is_whole else UNSEEN,
            near_copies={path: original for path, original in split.near_copies.items() if path in kept},
        )
        for split in splits
    ]
    if shared[0].ignored.all():
        raise DetectorError(
            f"The models cannot be compared on {first.name}: one or another was trained on each of its labelled "
            f"images, such as {first.paths[0]}, or on a near copy. Name new images with data=custom data.root=FOLDER."
        )
    log.info("Every model is scored on the same %s, which none was trained on.", counted(len(kept), "image"))
    return shared


def load_with_detections(settings: Settings, path: Path) -> tuple[DatasetIndex, Detections]:
    """A user's data that has no split for scoring is scored whole, unless the detections are those of its hold-out."""
    source = build(settings.data)
    if isinstance(source, Custom) and settings.data.eval is None:
        source.divide = lambda pool, _: divided(pool, {*range(len(pool.images))}, pool.name)
    (index,) = source.load("eval", needs_images=False)
    detections = index.scorable(read_detections(path, index))
    if not isinstance(source, Custom):
        return index, detections
    if source.pool is None:
        return _with_near_copies(index, source.training_files), detections

    covered = np.isin(np.arange(len(index)), detections.images)
    if settings.data.eval is None and 0 < covered.mean() <= max(2 * settings.data.holdout, 0.5):
        held = hold_out(source.pool, [], settings.data.holdout, settings.data.holdout_seed)[1]
        is_held = np.isin(index.ids, [image.id for image in held.images])
        if is_held[covered].all():
            log.info("The detections are all in the hold-out, so only that is scored.")
            return restricted(replace(index, name=HOLD_OUT), detections, is_held)
        log.warning("All %d images are scored, though only %d have any detections.", len(index), covered.sum())
    return index, detections


def _with_near_copies(index: DatasetIndex, training_files: list[str]) -> DatasetIndex:
    if not training_files:
        return index
    paths = index.paths.tolist()
    matches = originals(thumbnails(paths), thumbnails(training_files))
    return replace(index, near_copies={paths[n]: training_files[matches[n]] for n in np.flatnonzero(matches >= 0)})
