"""What a reader makes of label files, before anything is checked."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from detector.errors import DetectorError

Box = tuple[float, float, float, float]
# "val" chooses the best checkpoint and the score threshold. "eval" gives the final score. They may be one split.
Role = Literal["train", "val", "eval"]
Name = str | int | float | bool  # The command line makes a number of a class or a split that is called 2024.
Names = Name | list[Name]
Severity = Literal["error", "warning"]
MAX_LABEL_BYTES = 8 << 20  # For one image: room for some 30,000 objects.
MAX_LIST_BYTES = 256 << 20
NOT_CLASSES = ("background", "_background_", "__background__")  # Unless they have boxes.
ERRORS_SHOWN = 5  # Of each kind.


@dataclass(slots=True, eq=False)
class LabelledImage:
    id: str
    path: str
    label_file: str
    stated_size: tuple[Any, Any] | None = None  # The width and height in its label file, which may be no numbers.
    in_fractions: bool = False  # Else the boxes are in pixels.
    coco_id: int | str | None = None
    # For each object: class name, xyxy box, difficult, crowd, and area (NaN if not stated).
    objects: list[tuple[str, Box, bool, bool, float]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # In its label file. They matter only if the image is used.
    merged_files: tuple[str, ...] = ()  # Other label files that gave it objects.
    unknown: frozenset[str] = frozenset()  # The classes that it was not labelled for.
    frame: tuple[int, int, int] | None = None  # Its width, height and EXIF orientation, once its header is read.


@dataclass
class Split:
    name: str
    images: list[LabelledImage]
    category_ids: dict[str, int] = field(default_factory=dict)  # Those of its COCO file, by class name.

    @staticmethod
    def join(splits: Sequence["Split"]) -> "Split":
        """One split that holds each image of the given ones once."""
        images = {image.path or image.id: image for split in splits for image in split.images}
        ids = {name: id for split in reversed(splits) for name, id in split.category_ids.items()}
        return Split(" + ".join(split.name for split in splits), list(images.values()), ids)

    def paths(self) -> set[str]:
        return {image.path for image in self.images if image.path}

    def without(self, *others: "Split | None") -> "Split":
        excluded = {path for other in others if other for path in other.paths()}
        return Split(self.name, [image for image in self.images if image.path not in excluded], self.category_ids)

    def in_order(self, root: Path | None) -> "Split":
        """Sorted by id. Images with one name in different folders go by their paths from `root` instead."""
        uses = Counter(image.id for image in self.images)
        images = [
            replace(image, id=image.path.removeprefix(f"{root}/")) if uses[image.id] > 1 and image.path else image
            for image in self.images
        ]
        return replace(self, images=sorted(images, key=lambda image: image.id))

    def is_labelled(self) -> bool:
        return any(image.objects or image.faults for image in self.images)


@dataclass(frozen=True)
class Problem:
    """An error would change what is learnt or scored, so it stops a run. A warning does not."""

    file: str
    cause: str  # What is wrong, and then any particulars after a colon, in brackets or in quotes.
    severity: Severity = "error"

    @property
    def kind(self) -> str:
        """The cause without its particulars and numbers."""
        return re.sub(r"(?s)[:;(].*| '.*|\d+", "", self.cause)


@dataclass
class Labels:
    """A data set as read."""

    classes: list[str]
    splits: dict[str, Split]  # As they stand on disk.
    roles: dict[Role, Split]  # As they are used. "val" is missing if there is none.
    problems: list[Problem] = field(default_factory=list)
    folder: Path | None = None  # That the data is in, if the source's root is a file.
    unused: dict[str, str] = field(default_factory=dict)  # Why each other file is not used, by its path there.
    verbatim: bool = True  # Whether doubtful boxes stay as written, as a benchmark's must.

    def images(self) -> list[LabelledImage]:
        splits = [*self.splits.values(), *self.roles.values()]
        return [*dict.fromkeys(image for split in splits for image in split.images)]


class LabelError(DetectorError):
    """A fault in the file being read. Whoever opened the file adds its name."""


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Adds the file's name to a `LabelError`, for a file that the command cannot go on without."""
    try:
        yield
    except LabelError as error:
        raise DetectorError(f"{path}: {error}.") from None


def as_list(names: Name | Sequence[Name]) -> list[str]:
    """A setting that takes one name or several."""
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def real_classes(declared: Iterable[str]) -> list[str]:
    return [name for name in declared if name and name.lower() not in NOT_CLASSES]


def bounds(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """The smallest box that holds these points."""
    if math.isnan(sum(xs) + sum(ys)):  # `min` would pass over it.
        return (math.nan,) * 4
    return min(xs), min(ys), max(xs), max(ys)


def rotated_bounds(box: Box, degrees: float) -> Box:
    """The bounds of a box that is turned about its centre."""
    if not math.isfinite(degrees):
        return (math.nan,) * 4
    x1, y1, x2, y2 = box
    if degrees % 180 == 0 or x2 < x1 or y2 < y1:  # An inverted box stays so, to be reported.
        return box
    cos, sin = (round(abs(function(math.radians(degrees))), 12) for function in (math.cos, math.sin))
    width, height = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


def ellipse_bounds(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Box:
    """The bounds of an ellipse that is turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    reach_x, reach_y = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def list_problems(problems: Iterable[Problem]) -> str:
    """One line for each kind of warning, with a count and an example. Errors get a few lines for each kind."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.severity, problem.kind].append(problem)
    lines = []
    for (severity, _), alike in kinds.items():
        shown = alike[: ERRORS_SHOWN if severity == "error" else 1]
        lines += [f"  {problem.file}: {problem.cause}" for problem in shown]
        if len(alike) > len(shown) or severity == "warning":
            lines[-1] += f" [{len(alike):,} in all]"
    return "\n".join(lines)


def read_bytes(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        with Path(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise LabelError(f"the file is over the limit of {limit >> 20:,} MiB")
            return file.read()
    except OSError as error:
        raise LabelError(f"the file cannot be read ({error.strerror})") from None


def read_text(path: str | Path, limit: int = MAX_LIST_BYTES) -> str:
    content = read_bytes(path, limit)
    if not (encoding := json.detect_encoding(content)).startswith("utf-8"):
        raise LabelError(f"the file is {encoding.upper()}, not UTF-8 text; save it as UTF-8")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LabelError("the file is not UTF-8 text; save it as UTF-8") from None
