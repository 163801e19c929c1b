"""YOLO's label files, and the files that name their classes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from detector.boxes import centres, sizes
from detector.datasets.formats.interface import FilePerImage, ImageToWrite, Legend, Writable
from detector.datasets.labels import MAX_LABEL_BYTES, Box, LabelError, LabelledImage, Problem, bounds, read_text
from detector.names import clean_name
from detector.structures import MAX_FRACTION

NUMBER = r"[-+]?\.?\d[-+.\deE]*"


class YoloText(FilePerImage, Writable):
    name, title, suffix = "yolo", "YOLO text", ".txt"
    sign = rf"\A\s*\d+(\.0*)?([ \t]+{NUMBER}){{4,}}[ \t]*([\r\n]|\Z)"
    numbers_classes = omits_empty_files = True

    def read(self, images: list[LabelledImage], legend: Legend, problems: list[Problem]) -> list[LabelledImage]:
        """A row that could be a polygon or a box with extra columns is a fault, unless polygons are the rule here."""
        polygons = sum(_read_file(image, legend, trust_polygons=False) for image in images)
        if polygons > sum(len(image.faults) for image in images):
            for image in images:
                if image.faults:
                    _read_file(image, legend, trust_polygons=True)
        return images

    def write(self, images: Sequence[ImageToWrite], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
        for file, size, labels, boxes in images:
            rows = zip(labels, *(centres(boxes) / size).T, *(sizes(boxes) / size).T, strict=True)
            yield f"labels/{file.stem}.txt", "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
        yield "labels/classes.txt", "".join(f"{' '.join(name.splitlines())}\n" for name in classes)
        content = {"train": self.image_folder, "names": dict(enumerate(classes))}
        yield "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def _read_file(image: LabelledImage, legend: Legend, trust_polygons: bool) -> int:
    """Returns how many of its rows can only be polygons: they are too long for a box with a score and a track id."""
    image.objects, image.faults, image.in_fractions, polygons = [], [], True, 0
    try:
        lines = read_text(image.label_file, MAX_LABEL_BYTES).splitlines()
    except LabelError as error:
        image.faults.append(str(error))
        return 0
    for number, line in enumerate(lines, start=1):
        if fields := line.split():
            try:
                name = _class_name(fields[0], legend.names)
                box = _box(fields[1:5] if legend.keypoints else fields[1:], trust_polygons)
                image.objects.append((name, box, False, False, math.nan))
                polygons += len(fields) > 7
            except LabelError as error:
                image.faults.append(f"line {number} {error}: {line[:80]!r}")
    return polygons


def read_data_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so that classes called `no` or `007` keep their names."""
    try:
        content = yaml.load(read_text(path, MAX_LABEL_BYTES), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        marks = dict.fromkeys(f"line {mark.line + 1}" for mark in (error.context_mark, error.problem_mark) if mark)
        raise LabelError(f"the YAML is broken ({' to '.join(marks)}: {error.problem})") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise LabelError(f"the YAML is broken ({' '.join(str(error).split())})") from None
    return content if isinstance(content, dict) else {}


def read_darknet_data(path: Path) -> dict[str, Any]:
    """The `key = value` lines of Darknet's obj.data."""
    lines = (line.partition("=") for line in read_text(path, MAX_LABEL_BYTES).splitlines())
    return {key.strip(): value.strip().strip("'\"") for key, equals, value in lines if equals}


def read_class_names(path: Path) -> list[str]:
    """From a data.yaml, or a text file of one name a line. An id with no name gets an empty one."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        names = [clean_name(line) for line in read_text(path).rstrip().splitlines()]
        if "" in names:
            raise LabelError(f"line {names.index('') + 1} is blank, so the ids of the classes after it are unclear")
        return names
    entries = read_data_yaml(path).get("names")
    if isinstance(entries, dict) and all(id.isdecimal() and len(id) < 6 for id in entries):
        by_id = {int(id): name for id, name in entries.items()}
        entries = [by_id.get(id, "") for id in range(max(by_id, default=-1) + 1)]
    if not isinstance(entries, list) or not all(isinstance(name, str) for name in entries):
        raise LabelError("'names' must be a list of class names, or map each id to a name")
    return [clean_name(name) for name in entries]


def _class_name(field: str, names: Sequence[str] | None) -> str:
    try:
        id = float(field)
    except ValueError:
        raise LabelError("does not start with a class id") from None
    if not id.is_integer() or id < 0 or (names is not None and not (id < len(names) and names[int(id)])):
        raise LabelError(f"has the unknown class id {field}")
    return str(int(id)) if names is None else names[int(id)]


def _box(fields: list[str], trust_polygons: bool) -> Box:
    try:
        values = [*map(float, fields)]
    except ValueError:
        raise LabelError("has a value that is not a number") from None
    if not all(map(math.isfinite, values)):
        raise LabelError("has a value that is not finite")
    if len(values) > 4 and not trust_polygons and _is_box_with_extras(values):
        raise LabelError(
            "looks like a box followed by a score, a track id or keypoints, not like a polygon; "
            "remove those columns, or declare kpt_shape in data.yaml"
        )
    if values and max(values) > MAX_FRACTION:
        raise LabelError("has a value far above 1, but YOLO's are fractions of the image")
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise LabelError("is neither 'class x y width height' nor a class and a polygon")
    return bounds(values[0::2], values[1::2])


def _is_box_with_extras(values: list[float]) -> bool:
    """Trackers and pose tools add columns to a box, which whole numbers give away: ids, and visibility flags."""
    x, y, width, height, *extras = values
    slack = 0.01
    if not (0 < width / 2 <= min(x, 1 - x) + slack and 0 < height / 2 <= min(y, 1 - y) + slack):
        return False
    if len(extras) == 2:
        return any(value.is_integer() for value in extras)
    flags = extras[2::3]
    return len(extras) % 3 == 0 and {*flags} <= {0, 1, 2} and (2 in flags or len(flags) > 2)
