"""Dividing data that has no splits for a model that exists already, by what the model has seen."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.datasets.discovery.holdout import HOLD_OUT, divided, rank
from detector.datasets.duplicates import content_digests
from detector.datasets.labels import Problem, Split
from detector.datasets.near_copies import originals, thumbnails
from detector.errors import DetectorError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """The content digests of the images that a model was trained on, and of those that its run held out.

    A model that was fine-tuned has also seen its source's images, so an image can be in both.
    """

    trained_on: np.ndarray
    held_out: np.ndarray

    @staticmethod
    def of(about: Mapping[str, Any]) -> "History":
        """From a checkpoint's `about`. Of a model that was converted from another program, nothing is known."""
        return History(*(np.asarray(about.get(key, []), np.int64) for key in ("trained_on", "held_out")))

    def among_trained(self, paths: list[str]) -> list[str]:
        return [path for path, is_seen in zip(paths, self._seen(paths), strict=True) if is_seen]

    def same_hold_out(self, pool: Split, _: list[Problem], count: int, seed: int) -> tuple[Split, Split]:
        """The run's own hold-out of `count` images, by whatever rule it was chosen."""
        paths = [image.path for image in pool.images]
        is_held, is_seen = np.isin(content_digests(paths), self.held_out), self._seen(paths)
        order = sorted(range(len(paths)), key=lambda n: (not is_held[n], is_seen[n], rank(pool.images[n], seed)))
        log.info("The run keeps its hold-out of %d images.", count)
        return divided(pool, {*order[:count]})

    def unseen(self, pool: Split, _: list[Problem], training_files: Callable[[], list[str]]) -> tuple[Split, Split]:
        """To score: the run's own hold-out, and each other image that is neither trained on nor like one that is."""
        paths = np.array([image.path for image in pool.images], str)
        is_held = np.isin(content_digests(paths.tolist()), self.held_out)
        is_new = ~is_held & ~self._seen(paths.tolist())
        if is_new.any() and (references := training_files()):
            new = np.flatnonzero(is_new)
            copies = new[originals(thumbnails(paths[new].tolist()), thumbnails(references)) >= 0]
            is_new[copies] = False
            if len(copies):
                log.info("Near copies of training images are left out: %d, such as %s", len(copies), paths[copies[0]])
        chosen = {*np.flatnonzero(is_held | is_new).tolist()}
        if len(chosen) == len(paths):
            return divided(pool, chosen, pool.name)
        if not chosen:
            raise DetectorError(
                f"The model was trained on all {len(paths)} of these images, such as {paths[0]}, or on near copies of "
                "them. data.eval=all scores them anyway."
            )
        log.info(
            "The data has no split to score on, so the %d of its %d images that the model was not trained on are "
            "scored. data.eval=all scores every image instead.", len(chosen), len(paths),
        )  # fmt: skip
        return divided(pool, chosen, f"{pool.name} less the training images" if is_new.any() else HOLD_OUT)

    def _seen(self, paths: list[str]) -> np.ndarray:
        return np.isin(content_digests(paths), self.trained_on)
