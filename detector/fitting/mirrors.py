"""Finds classes that are mirror images of each other, which a flip would turn into wrongly labelled samples."""

import re
from collections import defaultdict
from itertools import combinations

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
_OPPOSITES = {"left": "right", "l": "r", "west": "east", "cw": "ccw", "clockwise": "counterclockwise"}


def mirror_classes(index: DatasetIndex) -> tuple[str, str] | None:
    """Returns one such pair, known by its names or else by its pixels."""
    return _by_name(index.classes) or _by_pixels(index)


def _by_name(classes: list[str]) -> tuple[str, str] | None:
    """Left and right hands, say, vary too much for thumbnails to tell."""
    by_words = {
        tuple(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())): name for name in classes
    }
    for words, name in by_words.items():
        mirrored = tuple(_OPPOSITES.get(word, word) for word in words)
        if mirrored != words and mirrored in by_words:
            return name, by_words[mirrored]
    return None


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
    for first, second in combinations(classes, 2):
        like_first = nearest[first] > nearest[second]  # (2, N)
        like_own = [like_first[:, labels == first], ~like_first[:, labels == second]]
        is_mutual = all(min(plain.mean(), 1 - flipped.mean()) >= MIN_AGREEMENT for plain, flipped in like_own)
        crosses = ~np.concatenate(like_own, axis=1)[1]
        if is_mutual and (crosses.all() or (2 * crosses.mean() - 1) * np.sqrt(len(crosses)) >= MIN_DEVIATIONS):
            return index.classes[first], index.classes[second]
    return None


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
