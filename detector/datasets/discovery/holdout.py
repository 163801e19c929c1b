"""Setting some images aside to score on, for data that has no split for it."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise

import numpy as np

from detector.datasets.discovery.folder import stem_of
from detector.datasets.duplicates import content_digests, roboflow_source
from detector.datasets.labels import LabelledImage, Problem, Split
from detector.datasets.near_copies import components, links_within, thumbnails

log = logging.getLogger(__name__)

HOLD_OUT = "hold-out"
Groups = list[list[int]]  # Of positions in a list of images.
_NUMBER = re.compile("[0-9]+")


def hold_out(pool: Split, problems: list[Problem], share: float, seed: int) -> tuple[Split, Split]:
    """The part to train on and the part to score. Copies and the frames of one shot stay together."""
    images = pool.images
    chosen = _Chooser(images, seed, problems).choose(share) if len(images) > 1 else {*range(len(images))}
    log.info(
        "The data has no separate split to score on, so %d of its %d images are held out (data.holdout=%g, "
        "data.holdout_seed=%d). data.eval=all scores every image instead.",
        len(chosen), len(images), share, seed,
    )  # fmt: skip
    return divided(pool, chosen)


def divided(pool: Split, chosen: set[int], name: str = HOLD_OUT) -> tuple[Split, Split]:
    """The other images, and those at the chosen positions."""
    rest, held = ([image for n, image in enumerate(pool.images) if (n in chosen) == side] for side in (False, True))
    return Split(f"{pool.name} less the hold-out", rest, pool.category_ids), Split(name, held, pool.category_ids)


def rank(image: LabelledImage, seed: int) -> bytes:
    """Images are held out in the order of a hash of their names, so adding some moves few of the others."""
    return hashlib.sha256(f"{seed}/{image.id}".encode(errors="replace")).digest()


def portion(count: int, share: float) -> int:
    return max(round(share * count), 1)


class _Chooser:
    def __init__(self, images: list[LabelledImage], seed: int, problems: list[Problem]) -> None:
        self.images, self.problems = images, problems
        self.ranks = [rank(image, seed) for image in images]
        self.has_objects = np.array([bool(image.objects) for image in images])
        paths = [image.path for image in images]
        # Numbers are padded so that frame 10 follows frame 9.
        padded = [_NUMBER.sub(lambda digits: digits[0].zfill(12), path) for path in paths]
        self.by_name = np.array(sorted(range(len(paths)), key=padded.__getitem__))

        identical = _sharing(content_digests(paths).tolist())
        names = [*map(stem_of, paths)]
        sources = {*map(roboflow_source, names)}
        renamed = _sharing(roboflow_source(name) or (name if name in sources else n) for n, name in enumerate(names))
        certain = np.array([pair for group in identical + renamed for pair in pairwise(group)], int).reshape(-1, 2)
        self.originals = components(len(paths), certain)  # The same number for files that are certainly copies.
        distinct = self.by_name[np.isin(self.by_name, [group[0] for group in identical])]
        self.links = np.concatenate([certain, distinct[links_within(thumbnails([paths[n] for n in distinct]))]])

    def choose(self, share: float) -> set[int]:
        """The positions of that share of the images with objects, and of enough backgrounds to make up the number."""
        groups = _sharing(components(len(self.images), self.links).tolist())
        groups.sort(key=lambda group: min(self.ranks[n] for n in group))
        if self.has_objects.sum() < 2:  # There is nothing to share out.
            return self._share_of(groups, np.ones(len(self.images), bool), share)
        chosen = self._share_of([g for g in groups if self.has_objects[g].any()], self.has_objects, share)
        for group in groups:
            if not self.has_objects[group].any() and len(group) < 2 * (portion(len(self.images), share) - len(chosen)):
                chosen.update(group)
        return chosen

    def _share_of(self, groups: Groups, counted: np.ndarray, share: float) -> set[int]:
        """Whole groups that hold about that share of the `counted` images, wherever that leaves some on both sides."""
        total, sizes = int(counted.sum()), [int(counted[group].sum()) for group in groups]
        wanted, taken, passed = portion(total, share), 0, []
        chosen: set[int] = set()
        for size, group in zip(sizes, groups, strict=True):
            if size < 2 * (wanted - taken) and taken + size < total:  # It brings the number nearer.
                chosen.update(group)
                taken += size
            else:
                passed.append((size, group))
        if taken >= wanted / 4:
            return chosen
        *others, (size, largest) = sorted(passed, key=lambda entry: entry[0])
        if others:
            return chosen | {*others[0][1]}
        if chosen and len({*self.originals[largest]}) == 1:
            return chosen
        cause = "nearly all the images are alike, so the hold-out resembles the training images and its score will"
        advice = "flatter; score on other scenes with data.eval"
        self.problems.append(Problem(self.images[largest[0]].path, f"{cause} {advice}", "warning"))
        return chosen | self._stretch_of(largest, counted, (wanted - taken) / size)

    def _stretch_of(self, group: list[int], counted: np.ndarray, share: float) -> set[int]:
        """Part of one long shot. An unbroken stretch of it has the fewest close neighbours among the rest.

        The names may give the order of the frames, or else the links between them do.
        """
        from scipy.sparse import coo_array, csgraph

        both_ways = np.concatenate([self.links, self.links[:, ::-1]])
        graph = coo_array((np.ones(len(both_ways)), both_ways.T), (len(self.images),) * 2).tocsr()
        graph.sort_indices()
        far_end = csgraph.breadth_first_order(graph, group[0], return_predecessors=False)[-1]
        by_links = csgraph.breadth_first_order(graph, far_end, return_predecessors=False)
        by_name = self.by_name[np.isin(self.by_name, group)]
        from_first_rank = np.roll(by_name, -min(range(len(group)), key=lambda n: self.ranks[by_name[n]]))
        stretches = [self._fair_stretch(order, counted, share) for order in (from_first_rank, by_links)]
        return {*min(stretches, key=lambda stretch: (np.isin(self.links, stretch).sum(axis=1) == 1).sum())}

    def _fair_stretch(self, order: np.ndarray, counted: np.ndarray, share: float) -> list[int]:
        """The first stretch of `order` that comes nearest to that share of its images, and of the `counted` ones."""
        units = [order[unit] for unit in _sharing(self.originals[order].tolist())]
        units = units if len(units) > 1 else [*order[:, None]]
        length = min(portion(len(units), share), len(units) - 1)
        running = np.cumsum([0, *(counted[unit].sum() for unit in units)])
        held = running[length:] - running[:-length]
        is_one_sided = (held == 0) | (held == running[-1])
        start = (abs(held - round(share * running[-1])) + is_one_sided * len(order)).argmin()
        return np.concatenate(units[start : start + length]).tolist()


def _sharing(keys: Iterable[Hashable]) -> Groups:
    """The positions of each distinct key."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())
