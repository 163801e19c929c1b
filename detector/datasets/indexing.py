"""Checks a split's labels against its images' headers, and packs them into an index."""

from functools import partial

import numpy as np

from detector.boxes import area, sizes
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import Problem, Severity, Split
from detector.errors import suggest
from detector.images import UPRIGHT, Header, ImageError, describe_loss, or_error, read_header
from detector.runtime.console import progress
from detector.runtime.memory import collector_paused
from detector.runtime.parallel import map_files

# A box may overshoot its image by this share of the side, or by this many pixels, without remark.
OVERSHOOT_SHARE, OVERSHOOT_PIXELS = 0.05, 2


@collector_paused()
def build_index(split: Split, classes: list[str], problems: list[Problem], needs_images: bool = True) -> DatasetIndex:
    """Whatever is wrong is added to `problems`, and faulty boxes are left out.

    With `needs_images` off, an image may be missing unless its boxes need its size.
    """
    images = split.images
    read_frames(split, problems, needs_images)
    frames = [image.frame for image in images]
    image_sizes, orientations = np.split(np.array(frames, np.int64).reshape(-1, 3), [2], axis=1)

    objects = [entry for image in images for entry in image.objects]
    owners = np.repeat(np.arange(len(images)), [len(image.objects) for image in images])
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(entry[0], -1) for entry in objects], np.int64)
    boxes = np.array([entry[1] for entry in objects], np.float64).reshape(-1, 4)
    difficult, crowd, areas = (np.array([entry[column] for entry in objects], float) for column in (2, 3, 4))
    extents = np.tile(image_sizes[owners], 2)
    # Fractions are written to about six places. Rounding gives back the pixels that they were made from, so that
    # ties between boxes fall as they do in the other formats.
    in_fractions = np.array([image.in_fractions for image in images], bool)[owners]
    boxes[in_fractions] = (boxes[in_fractions] * extents[in_fractions]).round(2)

    def report(rows: np.ndarray, cause: str, severity: Severity = "error") -> None:
        for row in np.flatnonzero(rows):
            name, (width, height) = objects[row][0], extents[row, :2]
            image = images[owners[row]]
            number = row - np.searchsorted(owners, owners[row]) + 1
            corners = ", ".join(f"{value:g}" for value in boxes[row])
            detail = suggest(name, classes) if labels[row] < 0 else f"Its box is ({corners}) in {width}x{height}."
            particulars = f"'{name}' in {image.id}. {detail}"
            problems.append(Problem(image.label_file, f"object {number} {cause}: {particulars}", severity))

    # An image that could not be opened has no size, so it keeps its boxes as they are.
    limits = np.where(extents > 0, extents, np.inf)
    clipped = boxes.clip(0, limits)
    overshoots = (boxes[:, :2] < 0) | (boxes[:, 2:] > limits[:, 2:])  # Along x, and along y.
    keep = np.ones(len(boxes), bool)
    with np.errstate(invalid="ignore"):
        faults = {
            "is of an unknown class": labels < 0,
            "has a coordinate that is not finite": ~np.isfinite(boxes).all(axis=1),
            "is inverted": (sizes(boxes) < 0).any(axis=1),
            "lies outside its image": ((sizes(clipped) == 0) & overshoots).any(axis=1),
        }
        for cause, rows in faults.items():
            report(rows & keep, cause)
            keep &= ~rows
        far_over = (abs(boxes - clipped) > np.maximum(OVERSHOOT_SHARE * limits, OVERSHOOT_PIXELS)).any(axis=1)
        report(keep & far_over, "reaches far over the edge, and is clipped", "warning")
        is_flat = (area(clipped) == 0) & (limits[:, 0] < np.inf)
        report(keep & is_flat, "has no area, so it is not trained on", "warning")

    stated_ids = [image.coco_id for image in images]
    states_image_ids = len({*stated_ids} - {None}) == len(images)
    is_partial = any(image.unknown for image in images)
    unknown = np.array([[name in image.unknown for name in classes] for image in images]) if is_partial else None
    return DatasetIndex(
        name=split.name,
        classes=list(classes),
        category_ids=[*map(split.category_ids.get, classes)] if split.category_ids else [*range(1, len(classes) + 1)],
        states_category_ids=bool(split.category_ids),
        states_image_ids=states_image_ids,
        ids=np.array([image.id for image in images], str),
        coco_ids=np.array(stated_ids) if states_image_ids else np.arange(1, len(images) + 1),
        paths=np.array([image.path for image in images], str),
        image_sizes=image_sizes,
        orientations=orientations[:, 0],
        starts=np.searchsorted(owners[keep], np.arange(len(images) + 1)),
        boxes=clipped[keep],
        labels=labels[keep],
        difficult=difficult[keep] != 0,
        crowd=crowd[keep] != 0,
        areas=np.where(np.isnan(areas[keep]), area(clipped[keep]), areas[keep]),
        unknown=unknown,
    )


def read_frames(split: Split, problems: list[Problem], needs_images: bool = True) -> None:
    """Sets each image's `frame` from its header, unless it has one."""
    images = [image for image in split.images if image.frame is None]
    with progress(f"Checking {split.name}", len(images)) as advance:
        headers = map_files(partial(or_error, read_header), [image.path for image in images])
        for image, header in zip(images, headers, strict=True):
            problems += [Problem(image.label_file, fault) for fault in image.faults]
            problems += _image_warnings(image.path, header) if isinstance(header, Header) else []
            if isinstance(header, ImageError):
                image.frame = 0, 0, UPRIGHT
                if image.path and (needs_images or image.in_fractions):
                    problems.append(Problem(image.path, f"{header.cause}; its labels are in {image.label_file}"))
            elif image.stated_size == header.stored_size != header.displayed_size:
                image.frame = *header.stored_size, UPRIGHT  # The labelling tool did not turn the image.
            else:
                image.frame = *header.displayed_size, header.orientation
            advance(1)


def _image_warnings(path: str, header: Header) -> list[Problem]:
    causes = [describe_loss(header.lost_share)] if header.lost_share else []
    if header.unused_bands:
        causes.append(f"only the image's first three bands are used: it has {3 + header.unused_bands}")
    return [Problem(path, cause, "warning") for cause in causes]
