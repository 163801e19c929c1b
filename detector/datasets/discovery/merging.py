"""What becomes of an image that several files label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import permutations, product

import numpy as np

from detector.boxes import iou
from detector.datasets.discovery.folder import split_in_name, stem_of
from detector.datasets.labels import LabelledImage, Split

SAME_OBJECT_IOU = 0.7
Versions = list[tuple[str, LabelledImage]]  # An image as each split has it, after the split's name.


def per_image_copies(file_splits: Sequence[tuple[str, Split]]) -> list[str]:
    """The files that each label one image, if they only repeat the boxes of files that label many."""
    in_sets = {image.path: image for _, split in file_splits if len(split.images) > 1 for image in split.images}
    parts = Counter(file for file, _ in file_splits)
    lone = {
        file: split.images[0]
        for file, split in file_splits
        if len(split.images) == parts[file] == 1 and not split_in_name(stem_of(file).replace(split.images[0].id, ""))
    }

    def is_copy(image: LabelledImage) -> bool:
        other = in_sets.get(image.path)
        if other is None or len(image.objects) != len(other.objects):
            return False
        same = _same_boxes(image, other)
        return bool(same.any(axis=0).all() and same.any(axis=1).all())

    return [*lone] if all(map(is_copy, lone.values())) else []


def merge(splits: Sequence[Split]) -> Split:
    """Joins splits. Two files may label one image only with different objects, as cats.json and dogs.json do."""
    joined = Split.join(splits)
    if len(joined.images) < sum(len(split.images) for split in splits):
        classes: dict[str, set[str]] = defaultdict(set)
        versions = defaultdict(list)
        for split in splits:
            for image in split.images:
                classes[image.label_file].update(entry[0] for entry in image.objects)
                versions[image.path or image.id].append((split.name, image))
        clash = cache(partial(_clash, classes, _synonyms(versions.values())))
        joined.images = [_merge_versions(found, clash) for found in versions.values()]
    if len({*joined.category_ids.values()}) < len(joined.category_ids):
        joined.category_ids = {}  # Files that each number their classes from 1 leave it with no ids of its own.
    return joined


def _same_boxes(image: LabelledImage, other: LabelledImage) -> np.ndarray:
    """For each object of the one and each of the other, whether they are one box, rounded or drawn again."""
    own, theirs = (np.reshape([entry[1] for entry in version.objects], (-1, 4)) for version in (image, other))
    with np.errstate(all="ignore"):  # The checks report boxes that are not finite.
        return (iou(own[:, None], theirs) >= SAME_OBJECT_IOU) | (abs(own[:, None] - theirs) <= 1).all(axis=2)


def _synonyms(images: Iterable[Versions]) -> set[tuple[str, str]]:
    """Pairs of classes that are one thing: most boxes of the first have the second's name in another file."""
    compared: Counter[str] = Counter()
    renamed: Counter[tuple[str, str]] = Counter()
    for versions in images:
        for (_, image), (_, other) in permutations(versions, 2):
            if other.objects and image.objects != other.objects:
                for (name, *_), same in zip(image.objects, _same_boxes(image, other), strict=True):
                    compared[name] += 1
                    renamed.update({(name, other.objects[row][0]) for row in np.flatnonzero(same)})
    totals: Counter[str] = Counter()  # One file may have `animal` where the other has several kinds.
    for (name, _), count in renamed.items():
        totals[name] += count
    return {(name, other) for name, other in renamed if name != other and 2 * totals[name] >= compared[name]}


def _clash(classes: dict[str, set[str]], synonyms: set[tuple[str, str]], first: str, second: str) -> str | None:
    """Why two files cannot both label an image, if they cannot. `classes` are those of each file."""
    if classes[first] & classes[second]:
        return f"two files label the same classes in the same images: {first} and {second}"
    for own, theirs in product(sorted(classes[first]), sorted(classes[second])):
        if (own, theirs) in synonyms or (theirs, own) in synonyms:
            return f"two files label the same objects: {first} and {second}, as '{own}' and as '{theirs}'"
    return None


def _merge_versions(versions: Versions, clash: Callable[[str, str], str | None]) -> LabelledImage:
    merged, kept = versions[0][1], versions[:1]
    for name, image in versions[1:]:
        # Differently named splits, such as train and trainval, are meant to repeat each other.
        if any(image is other or (name != own and image.objects == other.objects) for own, other in kept):
            continue
        faults, objects = merged.faults + image.faults, merged.objects
        if cause := next(filter(None, (clash(other.label_file, image.label_file) for _, other in kept)), None):
            faults.append(f"{cause}. Remove one, or name the one to use, as in data.train=FILE")
        else:
            objects = objects + image.objects
        coco_id = merged.coco_id if merged.coco_id == image.coco_id else None
        merged = replace(merged, objects=objects, faults=faults, coco_id=coco_id)
        merged.merged_files += (image.label_file, *image.merged_files)
        kept.append((name, image))
    return merged
