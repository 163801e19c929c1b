"""What a label format offers. It subclasses `FilePerImage` or `FilePerSet`, and also `Writable` if it is written."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.datasets.labels import LabelledImage, Problem, Split

START_BYTES = 1 << 16  # How much of a file is looked at to recognise it.
Locate = Callable[[str, str], str]  # An image's path, from its name in a label file and its subset (or "").


class Legend(NamedTuple):
    """What a data.yaml or the like says about label files that hold only numbers."""

    names: Sequence[str] | None = None
    keypoints: bool | None = None  # Whether long rows are boxes with keypoints, or polygons. None if it does not say.


class ImageToWrite(NamedTuple):
    file: Path  # Only its name and stem are used.
    size: tuple[int, ...]  # Width and height.
    labels: list[int]
    boxes: np.ndarray  # (N, 4) xyxy pixels


class Format(ABC):
    name: str  # As in data.format=NAME.
    title: str  # For messages.
    suffix: str
    sign: str  # A pattern that the start of such a file holds.
    usual_stem = ""  # With this pattern, a broken file of such a name, or of a split's, is reported.
    rank = 0  # Of the formats in a folder, the lowest is read: a tool's own files give way to what it exported.
    numbers_classes = False  # Then a `Legend` names them. Rows of bare numbers are labels only if an image fits them.

    def recognises(self, start: str, path: Path) -> bool:
        """`start` is the ASCII in the file's first bytes."""
        return bool(re.search(self.sign, start, re.DOTALL))


class FilePerImage(Format):
    omits_empty_files = False  # Whether an image with no label file is one with no objects.

    @abstractmethod
    def read(self, images: list[LabelledImage], legend: Legend, problems: list[Problem]) -> list[LabelledImage]:
        """The same images, each with the objects and faults that are in its `label_file`."""

    def stated_image(self, file: str) -> str:
        """The image that a label file names, if it does. It is asked only of a file that no image is named after."""
        return ""


class FilePerSet(Format):
    @abstractmethod
    def read(self, file: str, locate: Locate, problems: list[Problem]) -> tuple[list[Split], list[str]]:
        """A split for each subset, called "" if it has no name, and the declared classes. May raise `LabelError`."""


Readable = FilePerImage | FilePerSet


class Writable(Format):
    image_folder = "images"

    @abstractmethod
    def write(self, images: Sequence[ImageToWrite], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
        """The path and the text of each file that makes a data set of the images in `image_folder`."""
