"""Finding the images that are copies of one picture or frames of one shot, in time that grows as N log N.

Images are dealt into blocks of similar outline, in several ways. Each is compared in detail only with the likeliest
image in its block. The search counts in whole numbers, so that every machine tries the same pairs.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from detector.datasets.likeness import COARSE_SIDE, PAIRS_AT_ONCE, SIDE, are_alike, shrunk
from detector.images import ImageError, read_header, read_reduced
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead

ROUNDS, BLOCK = 12, 1024
FREQUENCIES = 7  # Along each axis of an outline.
LENGTH = 1000  # Of an outline, as a vector. Products of two are exact in float32.
MIN_COSINE = 0.45  # Between the outlines of a pair that is worth comparing.
EVEN_WEIGHT = 0.25
PATIENCE = 3  # After this many failures, an image is compared only with one likelier than those.
# The ways in which an image is looked at, to meet its copy: the step down, the step across, and the zoom.
VIEWS = np.array([(*steps, zoom) for zoom in (1, 0.88, 1 / 0.88) for steps in ((1, 1), (1, -1), (-1, 1))])


def thumbnails(paths: Sequence[str]) -> np.ndarray:
    """(N, SIDE, SIDE) grey levels. An image that cannot be read is blank, and so is like no other."""
    levels = np.empty((len(paths), SIDE, SIDE), np.uint8)
    with progress("Looking for near copies", len(paths)) as advance:
        for row, thumbnail in enumerate(map_ahead(_thumbnail, paths)):
            levels[row] = thumbnail
            advance(1)
    return levels


def _thumbnail(path: str) -> np.ndarray:
    try:
        header = read_header(path, check_end=False)
        image, _ = read_reduced(path, header.orientation, at_most=min(header.stored_size) / SIDE)
    except ImageError:
        return np.zeros((SIDE, SIDE), np.uint8)
    return thumbnail_of(image)


def thumbnail_of(image: np.ndarray) -> np.ndarray:
    """Pillow resizes in whole numbers, where OpenCV's rounding depends on the processor."""
    return np.asarray(Image.fromarray(image).convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def links_within(levels: np.ndarray) -> np.ndarray:
    """(L, 2) positions of alike thumbnails: not every such pair, but enough to connect each set of them.

    The closest pairs are linked first, so the links of a moving camera follow its path. At the end each thumbnail is
    compared with the next, which finds the frames of a camera that moves fast.
    """
    search, count = _Search(levels), len(levels)
    links, groups = np.zeros((0, 2), int), np.arange(count)
    for round in range(ROUNDS):
        links = np.concatenate([links, search.links(round, groups, np.ones(count, bool))])
        groups = components(count, links)
    pairs = np.flatnonzero(np.diff(groups))[:, None] + [0, 1]
    return np.concatenate([links, pairs[search.compare(pairs, np.zeros(len(pairs), int))]])


def originals(levels: np.ndarray, references: np.ndarray) -> np.ndarray:
    """(N,): for each thumbnail, the position of one among `references` that it is a near copy of, or -1."""
    search = _Search(np.concatenate([references, levels]))
    is_sought = np.arange(len(references) + len(levels)) >= len(references)
    found = np.full(len(is_sought), -1)
    for round in range(ROUNDS):
        copies, matches = search.links(round, is_sought, is_sought & (found < 0)).T
        found[copies] = matches
    return found[is_sought]


def components(count: int, links: np.ndarray) -> np.ndarray:
    """(count,): a number that is the same for positions which the (L, 2) links connect."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and only a hold-out needs it.

    return csgraph.connected_components(coo_array((np.ones(len(links)), links.T), (count, count)), directed=False)[1]


class _Search:
    def __init__(self, levels: np.ndarray) -> None:
        self.levels, self.outlines = levels, _outlines(levels)
        # Of each image: how many comparisons have failed, with which images, and the best product of outlines in them.
        self.failures = np.zeros(len(levels), int)
        self.refused = np.full((len(levels), ROUNDS), -1)
        self.best_refused = np.zeros(len(levels))

    def links(self, round: int, groups: np.ndarray, seeking: np.ndarray) -> np.ndarray:
        """(L, 2): images among those `seeking`, each with an alike one from another of the `groups`."""
        partners, views, products = np.zeros((3, len(groups)), int)
        for block in _blocks(self.outlines[0], round):
            rows = block[seeking[block]]
            partners[rows], views[rows], products[rows] = self._likeliest(rows, block, groups)
        bar = np.where(self.failures < PATIENCE, MIN_COSINE * LENGTH**2, self.best_refused)
        tried = np.flatnonzero(products > bar)
        pairs = np.stack([tried, partners[tried]], axis=1)
        alike = self.compare(pairs, views[tried])
        failed = tried[~alike]
        self.failures[failed] += 1
        self.refused[failed, round] = partners[failed]
        self.best_refused[failed] = np.maximum(self.best_refused[failed], products[failed])
        return pairs[alike]

    def compare(self, pairs: np.ndarray, views: np.ndarray) -> np.ndarray:
        alike = np.zeros(len(pairs), bool)
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            first, second = self.levels[pairs[part].T]
            down, across, zoom = VIEWS[views[part]].T
            first[down < 0] = first[down < 0, ::-1]
            first[across < 0] = first[across < 0, :, ::-1]
            alike[part] = are_alike(first, second, zoom)
        return alike

    def _likeliest(self, rows: np.ndarray, block: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each of `rows`: its best untried partner in the sorted `block`, the view, and their product."""
        products = self.outlines[:, rows] @ self.outlines[0, block].T
        best = products.max(axis=0)
        best *= groups[rows, None] != groups[block]
        refused = self.refused[rows]
        columns = np.searchsorted(block, refused).clip(max=len(block) - 1)
        is_here = block[columns] == refused
        best[is_here.nonzero()[0], columns[is_here]] = 0
        each, columns = np.arange(len(rows)), best.argmax(axis=1)
        return block[columns], products[:, each, columns].argmax(axis=0), best[each, columns]


def _outlines(levels: np.ndarray) -> np.ndarray:
    """(V, N, D) whole numbers: the lowest frequencies of each thumbnail's cosine transform, in each of the VIEWS."""
    frequencies, coarse = np.arange(FREQUENCIES), shrunk(levels)
    # The very lowest are strong in any picture, and tell little. The mean, which exposure changes, gets no weight.
    weights = (8 * np.hypot(frequencies[:, None], frequencies) ** 0.75).round()
    coarse -= coarse.mean(axis=(1, 2), keepdims=True).round()
    outlines = np.empty((len(VIEWS), len(levels), FREQUENCIES**2), np.float32)
    for view, (down, across, zoom) in enumerate(VIEWS):
        # Each pixel's share of a wave is its integral over the pixel. Beyond the image, the edge pixels go on.
        edges = (np.linspace(-0.5, 0.5, COARSE_SIDE + 1) * zoom + 0.5).clip(0, 1)
        edges[[0, -1]] = 0, 1
        waves = (1000 * np.diff(edges * np.sinc(frequencies[:, None] * edges))).round()
        spectra = waves[:, :: int(down)] @ coarse @ waves[:, :: int(across)].T * weights
        # Centred subjects, such as heads, have one strong outline in common. It lies in the even frequencies.
        spectra[:, ::2, ::2] *= EVEN_WEIGHT
        spectra = spectra.reshape(len(levels), FREQUENCIES**2)
        outlines[view] = (spectra * LENGTH / np.linalg.norm(spectra, axis=1, keepdims=True).clip(min=1)).round()
    return outlines


def _blocks(outlines: np.ndarray, round: int) -> Iterator[np.ndarray]:
    """Sorted positions, up to BLOCK at a time, from halving the images along random directions."""
    random = np.random.RandomState(round)  # Unlike a Generator's, its numbers are the same in every NumPy.
    strengths, pending = abs(outlines), [np.arange(len(outlines))]  # Mirroring changes only the signs.
    while pending:
        if len(block := pending.pop()) > BLOCK:
            heights = strengths[block] @ np.asarray(random.randint(-8, 9, outlines.shape[1]), np.float32)
            pending += np.array_split(block[np.argsort(heights, kind="stable")], 2)
        elif len(block):
            yield np.sort(block)
