"""Which images are most worth labelling next: those that the model is unsure of, in many classes, and no two alike."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from detector.datasets.duplicates import content_digests
from detector.datasets.likeness import PAIRS_AT_ONCE, are_alike
from detector.datasets.near_copies import thumbnail_of
from detector.errors import DetectorError
from detector.inference.inputs import Input, Origin, inputs_in_file
from detector.inference.prediction import Prediction
from detector.inference.predictor import Predictor, Prepared
from detector.inference.sources import Source
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead
from detector.text import counted

log = logging.getLogger(__name__)


def pick_sources(
    predictor: Predictor, thresholds: Sequence[float], sources: list[Source], count: int, stride: int, seen: np.ndarray
) -> list[Source]:
    """The sources that hold the best `count` images or frames. `predictor` must give boxes under `thresholds` too.

    seen: the digests of the images that the model was trained on, which have labels already.
    """
    if sources[0].feed:
        raise DetectorError("pick= reads its source twice, which a camera or a stream does not allow. Record it first.")
    images = [source for source in sources if not source.is_video]
    is_seen = np.isin(content_digests([str(source.path) for source in images]), seen)
    labelled = {source.path for source, is_so in zip(images, is_seen, strict=True) if is_so}
    looks = [*_looks(predictor, np.array(thresholds), [s for s in sources if s.path not in labelled], stride)]
    if not looks:
        raise DetectorError(f"There is nothing to pick: the model was trained on {sources[0].path} or cannot read it.")
    origins, doubts, thumbnails = zip(*looks, strict=True)
    frames: dict[Path | None, set[int | None]] = defaultdict(set)
    for row in (rows := choose(np.array(doubts), np.array(thumbnails), count)):
        frames[origins[row].file].add(origins[row].frame)
    short = " The others are near copies of these." if len(rows) < min(count, len(looks)) else ""
    log.info("Picked %d of %s that the model was not trained on.%s", len(rows), counted(len(looks), "image"), short)
    return [source._replace(frames=frozenset(frames[source.path])) for source in sources if source.path in frames]


def doubt_by_class(found: Prediction, thresholds: np.ndarray) -> np.ndarray:
    """(C,): 1 if a score is at the threshold, and next to 0 if all are near 0 or 1. A sum would pick only crowds."""
    threshold = thresholds[found.labels].clip(0.05, 0.95)
    nearness = np.minimum(found.scores / threshold, (1 - found.scores) / (1 - threshold))
    doubts = np.zeros(len(thresholds))
    np.maximum.at(doubts, found.labels, nearness**2)
    return doubts


def choose(doubts: np.ndarray, thumbnails: np.ndarray, count: int) -> list[int]:
    """Takes images (N, C) one by one. The more of a class's doubt is taken already, the less more of it is worth."""
    chosen: list[int] = []
    taken, is_free = np.zeros(doubts.shape[1]), np.ones(len(doubts), bool)
    while len(chosen) < count and is_free.any():
        worth = np.sqrt(taken + doubts).sum(axis=1)
        for best in np.flatnonzero(is_free)[np.argsort(-worth[is_free], kind="stable")].tolist():
            is_free[best] = False
            if not any(_resembles(thumbnails[best], thumbnails[[*some]]) for some in batched(chosen, PAIRS_AT_ONCE)):
                chosen.append(best)
                taken += doubts[best]
                break
    return chosen


def _resembles(thumbnail: np.ndarray, others: np.ndarray) -> bool:
    return bool(are_alike(np.broadcast_to(thumbnail, others.shape), others, np.ones(len(others))).any())


def _looks(
    predictor: Predictor, thresholds: np.ndarray, sources: list[Source], stride: int
) -> Iterator[tuple[Origin, np.ndarray, np.ndarray]]:
    def prepare(input: Input) -> tuple[Origin, Prepared, np.ndarray] | None:
        with input.reading():
            image = predictor.read(input.image)
            return input.origin, predictor.prepare(image)._replace(original=input.image), thumbnail_of(image)
        return None

    def inputs() -> Iterator[Input]:
        with progress("Looking for doubts", len(sources)) as advance:
            for source in sources:
                yield from inputs_in_file(source.path, stride, is_one_of_many=True)
                advance(1)

    for batch in batched(filter(None, map_ahead(prepare, inputs())), predictor.batch_size):
        origins, prepared, thumbnails = zip(*batch, strict=True)
        doubts = [doubt_by_class(found, thresholds) for found in predictor.predict_batch(prepared)]
        yield from zip(origins, doubts, thumbnails, strict=True)
