"""Setting some images aside to score on, for data that has no split for it."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from detector.datasets.discovery.folder import stem_of
from detector.datasets.duplicates import content_digests, look_alike, roboflow_source, thumbnails
from detector.datasets.labels import LabelledImage, Problem, Split

log = logging.getLogger(__name__)

Groups = list[list[int]]  # Of positions in a list of images.
MAX_ALL_PAIRS = 5000  # In a larger set, an image is compared only with the next by name.
ROWS_AT_ONCE = 500
_NUMBER = re.compile("[0-9]+")


def hold_out(pool: Split, share: float, seed: int, problems: list[Problem]) -> tuple[Split, Split]:
    """The part to train on and the part to score. Copies and near-identical images stay together.

    Images are ranked by a hash of their names, so adding some moves few of the others.
    """
    images = pool.images
    ranks = [hashlib.sha256(f"{seed}/{image.id}".encode(errors="replace")).digest() for image in images]
    count = max(round(share * len(images)), 1)
    chosen = _choose_groups(images, ranks, count, problems) if len(images) > 1 else {*range(len(images))}
    log.info(
        "The data has no separate split to score on, so %d of its %d images are held out (data.holdout=%g, "
        "data.holdout_seed=%d). data.eval=all scores every image instead.",
        len(chosen), len(images), share, seed,
    )  # fmt: skip
    rest, held = ([image for n, image in enumerate(images) if (n in chosen) == side] for side in (False, True))
    return Split(f"{pool.name} less the hold-out", rest, pool.category_ids), Split("hold-out", held, pool.category_ids)


def _choose_groups(images: list[LabelledImage], ranks: list[bytes], count: int, problems: list[Problem]) -> set[int]:
    """The positions of about `count` images, in whole groups wherever that leaves enough on both sides."""
    identical = _sharing(content_digests([image.path for image in images]).tolist())
    names = [stem_of(image.path) for image in images]
    sources = {*map(roboflow_source, names)}
    renamed = _sharing(roboflow_source(name) or (name if name in sources else n) for n, name in enumerate(names))
    copies = _connect(len(images), identical + renamed)
    # These larger groups also join near-identical images.
    groups = _connect(len(images), copies + _near_identical(images, [group[0] for group in identical]))

    groups.sort(key=lambda group: min(ranks[n] for n in group))
    # A hold-out of nothing but backgrounds would give no score, so the first group with objects leads.
    labelled = [group for group in groups if any(images[n].objects for n in group)]
    chosen: set[int] = set()
    for group in sorted(groups, key=lambda group: len(labelled) < 2 or group is not labelled[0]):
        if len(group) < 2 * (count - len(chosen)) and len(chosen) + len(group) < len(images):
            chosen.update(group)  # It brings the number nearer to `count`.
    if len(chosen) >= count / 4:
        return chosen
    *others, largest = sorted((group for group in groups if group[0] not in chosen), key=len)
    if others:
        return chosen | {*others[0]}

    # Nearly everything is one group, as with a fixed camera. One unbroken run of it has the fewest close neighbours.
    members = {*largest}
    units = [group for group in copies if group[0] in members]
    if len(units) == 1:
        if chosen:
            return chosen
        units = [[n] for n in largest]
    start = min(range(len(units)), key=lambda n: ranks[units[n][0]])
    for unit in (units[start:] + units[:start])[:-1]:
        if len(chosen) < count:
            chosen.update(unit)
    cause = "nearly all the images are alike, so the hold-out resembles the training images and its score will flatter"
    problems.append(Problem(images[largest[0]].path, f"{cause}; score on other scenes with data.eval", "warning"))
    return chosen


def _near_identical(images: list[LabelledImage], distinct: list[int]) -> Groups:
    """Links between those of the `distinct` images that look the same."""
    if len(distinct) > MAX_ALL_PAIRS:
        # Numbers are padded so that frame 10 follows frame 9.
        in_order = sorted(distinct, key=lambda n: _NUMBER.sub(lambda digits: digits[0].zfill(12), images[n].path))
        pairs = [[a, b] for a, b in pairwise(in_order) if _labelled_alike(images[a], images[b])]
        needed = sorted({n for pair in pairs for n in pair})
        looks = dict(zip(needed, thumbnails([images[n].path for n in needed])[:, None], strict=True))
        return [[a, b] for a, b in pairs if look_alike(looks[a], looks[b])[0, 0]]
    levels = thumbnails([images[n].path for n in distinct])
    groups: Groups = []
    for start in range(0, len(distinct), ROWS_AT_ONCE):
        alike = look_alike(levels[start : start + ROWS_AT_ONCE], levels)
        groups = _connect(len(distinct), [*groups, *map(np.flatnonzero, alike)])
    return [[distinct[n] for n in group] for group in groups]


def _labelled_alike(first: LabelledImage, second: LabelledImage) -> bool:
    """A test that spares decoding a large set: in neighbouring frames, some object has hardly moved."""
    if not first.objects or not second.objects:
        return not first.objects and not second.objects
    name, (x1, y1, x2, y2), *_ = first.objects[0]
    slack = 0.15 * max(x2 - x1, y2 - y1)
    return any(
        entry[0] == name and all(abs(a - b) <= slack for a, b in zip(entry[1], (x1, y1, x2, y2), strict=True))
        for entry in second.objects
    )


def _sharing(keys: Iterable[Hashable]) -> Groups:
    """The positions of each distinct key."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return list(groups.values())


def _connect(count: int, links: Sequence[list[int] | np.ndarray]) -> Groups:
    """The connected components of `count` positions. Each link joins all the positions that it lists."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and only a hold-out needs it.

    members = np.concatenate(links).astype(int)
    firsts = np.repeat([link[0] if len(link) else 0 for link in links], [*map(len, links)])
    graph = coo_array((np.ones(len(members)), (firsts, members)), shape=(count, count))
    return _sharing(csgraph.connected_components(graph, directed=False)[1].tolist())
