"""One split of a data set, whatever format it came in."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from detector.boxes import sizes
from detector.datasets.duplicates import content_digests
from detector.errors import DetectorError, suggest
from detector.names import match_names
from detector.structures import Detections


@dataclass(frozen=True)
class DatasetIndex:
    """Flat arrays, which loader workers share. Python objects would be copied into each as they are touched."""

    name: str
    classes: list[str]
    category_ids: list[int | None]  # Each class's id in COCO files; None where this split's file has none.
    # Whether the label files state `category_ids` and `coco_ids`. If they do not, those only count from 1.
    states_category_ids: bool
    states_image_ids: bool
    # For each of N images:
    ids: np.ndarray  # (N,) str, its name in devkit result files
    coco_ids: np.ndarray  # (N,) its id in COCO files
    paths: np.ndarray  # (N,) str
    image_sizes: np.ndarray  # (N, 2) width and height, after turning
    orientations: np.ndarray  # (N,) the EXIF turn that puts it under its boxes
    starts: np.ndarray  # (N + 1,): image i owns the boxes from starts[i] to starts[i + 1]
    # For each of M boxes:
    boxes: np.ndarray  # (M, 4) xyxy pixels
    labels: np.ndarray  # (M,)
    difficult: np.ndarray  # (M,) bool
    crowd: np.ndarray  # (M,) bool
    areas: np.ndarray  # (M,) of the object's outline where that is known, else of its box
    # The path of each image that is a near copy of a training image, with the path of that one.
    near_copies: dict[str, str] = field(default_factory=dict)
    unknown: np.ndarray | None = None  # (N, C) bool: the classes that each image was not labelled for, if any are.

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, image: int) -> slice:
        return slice(self.starts[image], self.starts[image + 1])

    @cached_property
    def box_images(self) -> np.ndarray:
        """(M,): the image that each box is in."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def ignored(self) -> np.ndarray:
        """(M,): the boxes that a detector is neither asked to find nor blamed for finding."""
        return self.difficult | self.crowd

    def class_counts(self, rows: np.ndarray) -> np.ndarray:
        """(C,): how many of these boxes each class has."""
        return np.bincount(self.labels[rows], minlength=len(self.classes))

    def trainable(self, use_difficult: bool = False) -> np.ndarray:
        """(M,): the boxes to learn from."""
        return ~(self.crowd if use_difficult else self.ignored) & (sizes(self.boxes) > 0).all(axis=1)

    def fingerprint(self) -> str:
        """Changes with the images' names or any label, but not with where the folder is."""
        content = hashlib.sha256("\n".join([*self.classes, *self.ids]).encode(errors="replace"))
        for array in (self.starts, self.boxes, self.labels, self.ignored, self.unknown):
            content.update(b"" if array is None else array.tobytes())
        return f"{len(self)} images with {len(self.boxes)} boxes ({content.hexdigest()[:12]})"

    @staticmethod
    def images_in(fingerprint: str) -> int:
        return int(fingerprint.split()[0])

    @cached_property
    def content_digests(self) -> np.ndarray:
        """(N,) int64: a digest of each image file's content, whatever its name and place."""
        return content_digests(self.paths.tolist())

    def select(self, kept: np.ndarray) -> DatasetIndex:
        """The images that an (N,) mask keeps."""
        of_images = ("ids", "coco_ids", "paths", "image_sizes", "orientations")
        of_boxes = ("boxes", "labels", "difficult", "crowd", "areas")
        columns = {name: getattr(self, name)[kept] for name in of_images}
        columns |= {name: getattr(self, name)[kept[self.box_images]] for name in of_boxes}
        columns["unknown"] = None if self.unknown is None else self.unknown[kept]
        return replace(self, starts=np.cumsum([0, *np.diff(self.starts)[kept]]), **columns)

    def with_classes(self, classes: list[str]) -> DatasetIndex:
        """The same boxes labelled by another list of names, such as a trained model's."""
        numbers = match_names(self.classes, classes)
        for label in np.unique(self.labels):
            if (name := self.classes[label]) not in numbers:
                raise DetectorError(
                    f"{self.name} has objects of class '{name}', which the model does not know. "
                    f"{suggest(name, classes)} Is this the data set that you meant?"
                )
        relabel = np.array([numbers.get(name, -1) for name in self.classes], np.int64)
        ids = dict(zip(relabel.tolist(), self.category_ids, strict=True))
        category_ids = [*map(ids.get, range(len(classes)))]
        unknown = None
        if self.unknown is not None:
            unknown = np.zeros((len(self), len(classes)), bool)
            unknown[:, relabel[relabel >= 0]] = self.unknown[:, relabel >= 0]
        return replace(self, classes=classes, category_ids=category_ids, labels=relabel[self.labels], unknown=unknown)

    def scorable(self, found: Detections) -> Detections:
        """Less those of a class that their image was not labelled for, which are neither right nor wrong."""
        return found if self.unknown is None else found.select(~self.unknown[found.images, found.labels])
