"""Checks that take more than one label file to make: stated sizes, class names, and images that splits share."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Literal

import numpy as np

from detector.datasets.duplicates import roboflow_source
from detector.datasets.index import DatasetIndex
from detector.datasets.indexing import OVERSHOOT_PIXELS, OVERSHOOT_SHARE, read_frames
from detector.datasets.labels import LabelledImage, Problem, Severity, Split
from detector.datasets.near_copies import originals, thumbnails

Size = tuple[float, float]
MAX_CHANCE = 1e-4  # That boxes which were drawn on the larger of two sizes all fall within the smaller.
RARE_SHARE = 0.02  # Of the boxes of a class with almost the same name.


def drop_repeated_boxes(images: Iterable[LabelledImage], verbatim: bool) -> list[Problem]:
    """An object that is written twice could be found only once. With `verbatim` it is reported and kept."""
    problems = []
    for image in images:
        distinct = list({entry[:4]: entry for entry in image.objects}.values())
        if len(distinct) < len(image.objects):
            outcome = "" if verbatim else ", and is counted once"
            problems.append(Problem(image.label_file, f"a box is written twice{outcome}: in {image.id}", "warning"))
            image.objects = image.objects if verbatim else distinct
        if len({entry[:2] for entry in distinct}) > len({entry[1] for entry in distinct}):
            problems.append(Problem(image.label_file, f"one box is given two classes: in {image.id}", "warning"))
    return problems


def boxes_in_fractions(images: Iterable[LabelledImage], verbatim: bool) -> list[Problem]:
    """Finds converters' files that give corners from 0 to 1 in a format that counts pixels."""
    cause = "the corners run from 0 to 1, but this format's are pixels; multiply them by the image's size"
    problems = []
    for image in images:
        if not image.in_fractions and (tiny := [e[1] for e in image.objects if e[1][2] < 2 and e[1][3] < 2]):
            is_certain = len(tiny) == len(image.objects) and any(value % 1 for box in tiny for value in box)
            severity: Severity = "error" if is_certain and not verbatim else "warning"
            problems.append(Problem(image.label_file, f"{cause} (in {image.id})", severity))
    return problems


def settle_sizes(images: Sequence[LabelledImage], others: Iterable[LabelledImage], verbatim: bool) -> list[Problem]:
    """Where labels state another size than their image has, scales the boxes if they were drawn at the stated size.

    Images with the same two sizes are judged together. Those among `others` count too, so that a split gets the same
    boxes whether it is loaded alone or with the rest.
    """
    doubtful = {image: sizes for image in images if (sizes := _two_sizes(image))}
    if not doubtful:
        return []
    stated_sizes = {str(image.stated_size) for image in doubtful}
    witnesses = [image for image in others if str(image.stated_size) in stated_sizes]
    read_frames(Split("stated sizes", witnesses), [])
    far_corners: dict[tuple[Size, Size], list[tuple[float, float]]] = defaultdict(list)
    for image in {(image.path, image.label_file): image for image in [*witnesses, *doubtful]}.values():
        if sizes := _two_sizes(image):
            far_corners[sizes] += [entry[1][2:] for entry in image.objects]
    verdicts = {sizes: _drawn_at(*sizes, np.array(corners)) for sizes, corners in far_corners.items()}

    problems = []
    for image, (stated, real) in doubtful.items():
        if verbatim or verdicts[stated, real] == "real":
            outcome = "the boxes are taken to be in the image's own pixels"
        elif verdicts[stated, real] == "stated":
            outcome = "the boxes fit the stated size, and are scaled to the image"
            x, y = real[0] / stated[0], real[1] / stated[1]
            image.objects = [
                (name, (x1 * x, y1 * y, x2 * x, y2 * y), difficult, crowd, area * x * y)
                for name, (x1, y1, x2, y2), difficult, crowd, area in image.objects
            ]
        else:
            outcome = "the boxes do not show which is true; they are not scaled, so look at them with `check`"
        particulars = f"{stated[0]:g}x{stated[1]:g} is stated, and {image.id} is {real[0]}x{real[1]}"
        cause = f"the stated size is not the image's, and {outcome}: {particulars}"
        problems.append(Problem(image.label_file, cause, "warning"))
    return problems


def _two_sizes(image: LabelledImage) -> tuple[Size, Size] | None:
    """The stated size and the real one, if the image has boxes in pixels and the two differ by more than rounding."""
    if image.stated_size and image.objects and not image.in_fractions and image.frame and image.frame[0]:
        with suppress(TypeError, ValueError):
            (width, height), real = map(float, image.stated_size), image.frame[:2]
            if 1 < width < math.inf and 1 < height < math.inf and math.dist((width, height), real) > OVERSHOOT_PIXELS:
                return (width, height), real
    return None


def _drawn_at(stated: Size, real: Size, far_corners: np.ndarray) -> Literal["stated", "real", "unclear"]:
    """The size that boxes with these (M, 2) bottom right corners were drawn at."""
    reach = far_corners.max(axis=0)
    sizes = np.array([stated, real])
    overshoots = (sizes * OVERSHOOT_SHARE).clip(min=OVERSHOOT_PIXELS)
    fits_stated, fits_real = (reach <= sizes + overshoots).all(axis=1)
    if not fits_stated:
        return "real"
    if (stated[0] - stated[1]) * (real[0] - real[1]) < 0:  # One is upright, and no scaling turns an image.
        return "real" if fits_real else "unclear"
    if not fits_real:
        return "stated"
    # They fit both. Many boxes that fill the smaller size and never leave it were drawn on it.
    smaller, larger = sorted((stated, real), key=math.prod)
    share = np.minimum(smaller, larger).prod() / math.prod(larger)
    if share < 0.7 and share ** len(far_corners) < MAX_CHANCE and (reach / smaller).max() > 0.7:
        return "stated" if smaller is stated else "real"
    return "unclear"


def misspelt_classes(images: Sequence[LabelledImage]) -> list[Problem]:
    """Finds rare classes whose names are one slip of the hand away from a common one's."""
    counts = Counter(entry[0] for image in images for entry in image.objects)
    by_remainder = defaultdict(list)  # Two names are one slip apart if they are the same after each loses a letter.
    for name in counts:
        letters = re.sub(r"[\W_]", "", name.casefold())
        cuts = [n for n, letter in enumerate(letters) if len(letters) > 2 and not letter.isdigit()]
        for remainder in dict.fromkeys([letters, *(letters[:n] + letters[n + 1 :] for n in cuts)]):
            by_remainder[remainder].append(name)
    problems = {}
    files = {entry[0]: image.label_file for image in images for entry in image.objects}
    for names in by_remainder.values():
        common = max(names, key=counts.__getitem__)
        limit = min(counts[common] / 2, max(2, RARE_SHARE * counts[common]))
        for name in names:
            differs_by_spaces = name != common and name.split() == common.split()  # Such as a no-break space.
            if counts[name] <= limit or differs_by_spaces:
                shares = f"'{name}' has {counts[name]} of the boxes, and '{common}' {counts[common]}"
                problems[name] = Problem(files[name], f"a rare class may be misspelt: {shares}", "warning")
    return list(problems.values())


def untrained_classes(root: str, train: DatasetIndex) -> list[Problem]:
    counts = train.class_counts(train.trainable(use_difficult=True))
    names = ", ".join(f"'{name}'" for name, count in zip(train.classes, counts, strict=True) if not count)
    cause = f"a class with no boxes to train on cannot be learnt: {names}"
    return [Problem(root, cause, "warning")] if names and counts.any() else []


def shared_images(splits: Mapping[str, Iterable[tuple[str, Hashable]]], relation: str = "the image") -> list[Problem]:
    """Finds images that stand in two splits. Each split gives its paths, each with what makes two images the same."""
    places: dict[Hashable, dict[str, str]] = defaultdict(dict)
    for name, members in splits.items():
        for path, identity in members:
            if identity:
                places[identity].setdefault(name, path)
    problems = []
    for paths in places.values():
        if len(paths) > 1 and "test" not in paths:
            paths.pop("trainval", None)  # It is meant to repeat train and val.
        if len(paths) > 1:
            first, *copies = dict.fromkeys(paths.values())
            particulars = ", ".join(paths) + (f", with its copy {copies[0]}" if copies else "")
            problems.append(Problem(first, f"{relation} stands in more than one split: {particulars}", "warning"))
    return problems


def leaks(indexes: Sequence[DatasetIndex]) -> list[Problem]:
    """Finds files with the same content, and Roboflow's copies of one source, in two of these splits."""
    paths = {index.name: index.paths.tolist() for index in indexes}
    same = shared_images({i.name: zip(paths[i.name], i.content_digests.tolist(), strict=True) for i in indexes})
    sources = {name: [(path, roboflow_source(path.rpartition("/")[2])) for path in own] for name, own in paths.items()}
    reported = {problem.file for problem in same}
    altered = shared_images(sources, "going by its name, the source of this Roboflow copy")
    return same + [problem for problem in altered if problem.file not in reported]


def near_leaks(indexes: Sequence[DatasetIndex]) -> list[Problem]:
    """Finds near copies in each split of the images in those before it, and notes those of the first, for training."""
    levels, problems = [thumbnails(index.paths.tolist()) for index in indexes], []
    for (first, earlier), (second, later) in combinations(enumerate(indexes), 2):
        matches = originals(levels[second], levels[first])
        for copy in np.flatnonzero(matches >= 0):
            path, original = str(later.paths[copy]), str(earlier.paths[matches[copy]])
            if first == 0:
                later.near_copies[path] = original
            if later.content_digests[copy] != earlier.content_digests[matches[copy]]:  # `leaks` reports the others.
                cause = f"the image is a near copy of one in another split: {original}, in {earlier.name}"
                problems.append(Problem(path, cause, "warning"))
    return problems
