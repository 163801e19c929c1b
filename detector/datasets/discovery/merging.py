"""Joining splits whose files may label the same images, such as cats.json and dogs.json."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from detector.datasets.labels import LabelledImage, Split


def merge(splits: Sequence[Split]) -> Split:
    """Two files that label one image are a fault of that image, unless they label different classes."""
    joined = Split.join(splits)
    if len(joined.images) < sum(len(split.images) for split in splits):
        classes: dict[str, set[str]] = defaultdict(set)
        versions = defaultdict(list)
        for split in splits:
            for image in split.images:
                classes[image.label_file].update(entry[0] for entry in image.objects)
                versions[image.path or image.id].append((split.name, image))
        joined.images = [_merge_versions(found, classes) for found in versions.values()]
    if len({*joined.category_ids.values()}) < len(joined.category_ids):
        joined.category_ids = {}  # Files that each number their classes from 1 leave it with no ids of its own.
    return joined


def _merge_versions(versions: list[tuple[str, LabelledImage]], classes: dict[str, set[str]]) -> LabelledImage:
    """`versions` holds the image as each split has it, after the split's name. `classes` are those of each file."""
    merged, kept = versions[0][1], versions[:1]
    for name, image in versions[1:]:
        # Differently named splits, such as train and trainval, are meant to repeat each other.
        if any(image is other or (name != own and image.objects == other.objects) for own, other in kept):
            continue
        faults = merged.faults + image.faults
        if rivals := [other for _, other in kept if classes[other.label_file] & classes[image.label_file]]:
            files = f"{rivals[0].label_file} and {image.label_file}"
            faults.append(
                f"two files label the same classes in the same images: {files}. "
                "Remove one, or name the one to use, as in data.train=FILE"
            )
        coco_id = merged.coco_id if merged.coco_id == image.coco_id else None
        merged = replace(merged, objects=merged.objects + image.objects, faults=faults, coco_id=coco_id)
        merged.merged_files += (image.label_file, *image.merged_files)
        kept.append((name, image))
    return merged
