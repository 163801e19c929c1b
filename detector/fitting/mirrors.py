"""Finds classes that are mirror images of each other, which a flip would turn into wrongly labelled samples."""

import re
from collections import defaultdict
from itertools import product

import cv2
import numpy as np

from detector.boxes import sizes
from detector.datasets.index import DatasetIndex
from detector.images import ImageError, read_reduced
from detector.runtime.parallel import map_ahead

THUMBNAIL = 16
PER_CLASS, MIN_PER_CLASS, IN_ALL = 40, 5, 2000  # Objects that are looked at.
MIN_AGREEMENT = 0.6
MIN_DEVIATIONS = 4  # From chance. Many pairs of classes are tried, so the evidence for one must be strong.
MAX_RIVALS = 2  # Classes that a flipped object may resemble more than its mirror class, such as that one's variants.
ROUNDING = 0.04  # The unlikeness that a box's being a pixel off can cause.

# These count inside a longer word too, which is safe because the same word must exist with the opposite.
_OPPOSITES = [
    ("left", "right"), ("west", "east"), ("counterclockwise", "clockwise"), ("anticlockwise", "clockwise"),
    ("links", "rechts"), ("gauche", "droite"), ("izquierda", "derecha"), ("kiri", "kanan"), ("左", "右"),
]  # fmt: skip
# These count only as whole words, so that `lock` is not the opposite of `rock`.
_SHORT_FORMS = {
    "l": "left", "r": "right", "lt": "left", "rt": "right", "lh": "lefthand", "rh": "righthand",
    "fl": "frontleft", "fr": "frontright", "rl": "rearleft", "rr": "rearright", "port": "left", "starboard": "right",
    "nw": "northwest", "ne": "northeast", "sw": "southwest", "se": "southeast",
    "cw": "clockwise", "ccw": "counterclockwise", "acw": "counterclockwise",
}  # fmt: skip
_SIDED = "(?:hand|eye|ear|arm|leg|foot|knee|hip|wrist|elbow|ankle|shoulder|lung|kidney|wing|shoe|turn|arrow)s?"
_GLUED_LETTER = re.compile(rf"\b([lr])({_SIDED})\b|\b({_SIDED})([lr])\b")  # As in `lhand` and `eyer`.
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")


def mirror_classes(index: DatasetIndex) -> tuple[str, str] | None:
    """Returns one such pair, known by its names or else by its pixels."""
    return _by_name(index.classes) or _by_pixels(index)


def _by_name(classes: list[str]) -> tuple[str, str] | None:
    """Left and right hands, say, vary too much for thumbnails to tell."""
    by_spelling = {_spelt_out(name): name for name in classes}
    for (spelling, name), (one, other) in product(by_spelling.items(), _OPPOSITES):
        # Both ways at once, for `left to right`.
        mirrored = other.join(part.replace(other, one) for part in spelling.split(one))
        if mirrored != spelling and mirrored in by_spelling and "copyleft" not in (spelling, mirrored):
            return name, by_spelling[mirrored]
    return None


def _spelt_out(name: str) -> str:
    """`LEye`, `l_eye` and `Left eye` all give `lefteye`."""
    words = _GLUED_LETTER.sub(r"\1 \2 \3 \4", _WORD_BREAK.sub(" ", name).lower()).split()
    return "".join(_SHORT_FORMS.get(word, word) for word in words)


def _by_pixels(index: DatasetIndex) -> tuple[str, str] | None:
    """Two classes are mirror images if each looks like itself as it is, and like the other when flipped."""
    rows, thumbnails = _thumbnails(index)
    if not len(rows):
        return None
    labels = index.labels[rows]
    classes = [label for label, count in enumerate(np.bincount(labels)) if count >= MIN_PER_CLASS]
    vectors = np.stack([_unit_vectors(thumbnails), _unit_vectors(thumbnails[:, :, ::-1])])
    # For each object as it is and flipped, and each class: its likeness to the nearest of that class's other objects.
    likeness = vectors @ vectors[0].T - 2 * np.eye(len(rows), dtype=np.float32)
    nearest = {label: likeness[:, :, labels == label].max(axis=2) for label in classes}
    for first, second in _candidates(likeness, nearest, labels):
        like_first = nearest[first] > nearest[second]  # (2, N)
        like_own = [like_first[:, labels == first], ~like_first[:, labels == second]]
        is_mutual = all(min(plain.mean(), 1 - flipped.mean()) >= MIN_AGREEMENT for plain, flipped in like_own)
        crosses = ~np.concatenate(like_own, axis=1)[1]
        if is_mutual and (crosses.all() or (2 * crosses.mean() - 1) * np.sqrt(len(crosses)) >= MIN_DEVIATIONS):
            return index.classes[first], index.classes[second]
    return None


def _candidates(likeness: np.ndarray, nearest: dict[int, np.ndarray], labels: np.ndarray) -> list[tuple[int, int]]:
    """The pairs in which each class, flipped, would pass for the other.

    Among many classes, some pair wins any comparison between the two alone by chance. So a flipped class must also be
    nearer to the other than to the rest, and as near as two of the other's own objects usually are.
    """
    if len(classes := [*nearest]) < 2:
        return []
    flipped = np.stack([*nearest.values()], axis=2)[1]  # (N, classes)
    is_near = flipped >= np.sort(flipped, axis=1)[:, -MAX_RIVALS - 1 :][:, :1]
    members = (np.flatnonzero(labels == label) for label in classes)
    usual = np.array([np.median(likeness[0][np.ix_(own, own)][np.triu_indices(len(own), 1)]) for own in members])
    passes = is_near & (flipped >= usual - ROUNDING - 1 / len(classes))  # Few classes give chance less room.
    passes_for = np.array([passes[labels == label].mean(axis=0) >= 0.5 for label in classes])
    return [(classes[first], classes[second]) for first, second in np.argwhere(np.triu(passes_for & passes_for.T, 1))]


def _thumbnails(index: DatasetIndex) -> tuple[np.ndarray, np.ndarray]:
    """A seeded sample of each class's boxes: their rows, and their pixels (N, THUMBNAIL, THUMBNAIL, 3)."""
    # Taking whole images in a random order needs the fewest files.
    order = np.random.default_rng(0).permutation(len(index))
    rows = np.flatnonzero(index.trainable())
    rows = rows[order[index.box_images[rows]].argsort(kind="stable")]
    classes = np.unique(index.labels[rows])
    by_image = defaultdict(list)
    for label in classes if len(classes) > 1 else ():
        for row in rows[index.labels[rows] == label][: np.clip(IN_ALL // len(classes), MIN_PER_CLASS, PER_CLASS)]:
            by_image[index.box_images[row]].append(row)

    def cut(image: int) -> dict[int, np.ndarray]:
        boxes = index.boxes[by_image[image]]
        try:
            pixels, reduction = read_reduced(
                index.paths[image], index.orientations[image], sizes(boxes).min() / THUMBNAIL
            )
        except ImageError:
            return {}  # Training names it when it gets there.
        corners = (boxes / reduction).round().astype(int).clip(0, np.tile(pixels.shape[1::-1], 2) - [1, 1, 0, 0])
        crops = (
            pixels[top : max(bottom, top + 1), left : max(right, left + 1)] for left, top, right, bottom in corners
        )
        small = (cv2.resize(crop, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA) for crop in crops)
        return dict(zip(by_image[image], small, strict=True))

    found = {row: thumbnail for of_image in map_ahead(cut, [*by_image]) for row, thumbnail in of_image.items()}
    return np.array([*found], int), np.array([*found.values()], np.float32)


def _unit_vectors(thumbnails: np.ndarray) -> np.ndarray:
    """In grey, and without brightness or contrast, so that the dot product of two says how alike their shapes are."""
    grey = thumbnails.mean(axis=3).reshape(len(thumbnails), -1)
    grey = grey - grey.mean(axis=1, keepdims=True)
    return grey / np.linalg.norm(grey, axis=1, keepdims=True).clip(min=1e-6)
