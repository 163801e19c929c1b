"""What a reader makes of label files, before anything is checked."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from detector.errors import DetectorError

Box = tuple[float, float, float, float]
Role = Literal["train", "eval"]
Severity = Literal["error", "warning"]
MAX_LABEL_BYTES = 8 << 20  # For one image: room for some 30,000 objects.
MAX_LIST_BYTES = 256 << 20
PROBLEMS_SHOWN = 10


@dataclass(slots=True, eq=False)
class LabelledImage:
    id: str
    path: str
    label_file: str
    stated_size: tuple[object, object] | None = None
    in_fractions: bool = False  # Else the boxes are in pixels.
    coco_id: int | str | None = None
    # For each object: class name, xyxy box, difficult, crowd, and area (NaN if not stated).
    objects: list[tuple[str, Box, bool, bool, float]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # In its label file. They matter only if the image is used.


@dataclass
class Split:
    name: str
    images: list[LabelledImage]
    category_ids: dict[str, int] = field(default_factory=dict)  # Those of its COCO file, by class name.

    @staticmethod
    def join(splits: Sequence["Split"]) -> "Split":
        """Each picture once."""
        images = {image.path or image.id: image for split in splits for image in split.images}
        ids = {name: id for split in reversed(splits) for name, id in split.category_ids.items()}
        return Split(" + ".join(split.name for split in splits), list(images.values()), ids)


@dataclass(frozen=True)
class Problem:
    """An error would change what is learnt or scored, so it stops a run. A warning does not."""

    file: str
    cause: str
    severity: Severity = "error"

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


@dataclass
class Labels:
    """A data set as read."""

    classes: list[str]
    splits: dict[str, Split]  # As they stand on disk.
    roles: dict[Role, Split]  # As they are used.
    problems: list[Problem] = field(default_factory=list)


class LabelError(DetectorError):
    """A fault in the file being read. Whoever opened the file adds its name."""


def as_list(names: str | Sequence[str]) -> list[str]:
    """A setting that takes one name or several."""
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def clean_name(name: object) -> str:
    """A class name with no spaces around it, and with accents spelt one way."""
    return unicodedata.normalize("NFC", str(name).strip())


def list_problems(problems: Sequence[Problem]) -> str:
    lines = [f"  {problem}" for problem in problems[:PROBLEMS_SHOWN]]
    if len(problems) > PROBLEMS_SHOWN:
        lines.append(f"  ... and {len(problems) - PROBLEMS_SHOWN:,} more")
    return "\n".join(lines)


def read_bytes(path: str | Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs as much as the read)
            if os.fstat(file.fileno()).st_size > limit:
                raise LabelError(f"the file is over the limit of {limit >> 20:,} MiB")
            return file.readall()
    except FileNotFoundError:
        raise LabelError("the file is missing") from None
    except OSError as error:
        raise LabelError(f"the file cannot be read ({error.strerror})") from None


def read_text(path: str | Path, limit: int = MAX_LIST_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LabelError("the file is not UTF-8 text; save it as UTF-8") from None
