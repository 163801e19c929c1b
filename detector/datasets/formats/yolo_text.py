"""YOLO's label files, and the files that name their classes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from detector.boxes import centres, sizes
from detector.datasets.formats.interface import FilePerImage, ImageToWrite, Legend, Writable
from detector.datasets.formats.yolo_rows import BOX_LENGTH, Meaning, RowSample
from detector.datasets.labels import MAX_LABEL_BYTES, Box, LabelError, LabelledImage, Problem, bounds, read_text
from detector.names import clean_name
from detector.structures import MAX_FRACTION

NUMBER = r"[-+]?\.?\d[-+.\deE]*"


class YoloText(FilePerImage, Writable):
    name, title, suffix = "yolo", "YOLO text", ".txt"
    sign = rf"\A\s*\d+(\.0*)?([ \t]+{NUMBER}){{4,}}[ \t]*([\r\n]|\Z)"
    numbers_classes = omits_empty_files = True
    split_keys: tuple[str, ...] = ("train", "val")  # Ultralytics refuses a set with no `val`.
    image_folder = "images/train"

    def read(self, images: list[LabelledImage], legend: Legend, problems: list[Problem]) -> list[LabelledImage]:
        rows = RowSample()
        for image in images:
            _read_file(image, legend, {}, rows)
        meanings = rows.meanings() if legend.keypoints is None else {}
        if {*meanings.values()} - {Meaning.POLYGON}:
            for image in images:
                _read_file(image, legend, meanings, rows)
        return images

    def write(self, images: Sequence[ImageToWrite], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
        label_folder = self.image_folder.replace("images", "labels")
        for file, size, labels, boxes in images:
            rows = zip(labels, *(centres(boxes) / size).T, *(sizes(boxes) / size).T, strict=True)
            text = "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)
            yield f"{label_folder}/{file.stem}.txt", text
        for file_name in ("classes.txt", f"{label_folder}/classes.txt"):  # For Label Studio, and for LabelImg.
            yield file_name, "".join(f"{' '.join(name.splitlines())}\n" for name in classes)
        content = {**dict.fromkeys(self.split_keys, self.image_folder), "names": dict(enumerate(classes))}
        yield "data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


class YoloTextForCvat(YoloText):
    """CVAT reads each split that is named, and so would read the images again as `val`."""

    name, split_keys = "yolo-cvat", ("train",)


class FlatYoloText(YoloText):
    """Label Studio does not look into a split's folder."""

    name, image_folder = "yolo-flat", "images"


def _read_file(image: LabelledImage, legend: Legend, meanings: dict[int, Meaning], rows: RowSample) -> None:
    """Adds its rows to `rows`. A long row is a polygon, unless `legend` or the `meanings` of its length differ."""
    image.objects, image.faults, image.in_fractions = [], [], True
    try:
        lines = read_text(image.label_file, MAX_LABEL_BYTES).splitlines()
    except LabelError as error:
        image.faults.append(str(error))
        return
    for number, line in enumerate(lines, start=1):
        if fields := line.split():
            try:
                name = _class_name(fields[0], legend.names)
                rows.add(values := _numbers(fields[1:5] if legend.keypoints else fields[1:]))
                image.objects.append((name, _box(values, meanings.get(len(values))), False, False, math.nan))
            except LabelError as error:
                image.faults.append(f"line {number} {error}: {line[:80]!r}")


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


def _numbers(fields: list[str]) -> list[float]:
    try:
        return [*map(float, fields)]
    except ValueError:
        raise LabelError("has a value that is not a number") from None


def _box(values: list[float], meaning: Meaning | None) -> Box:
    if meaning is Meaning.KEYPOINTS:
        values = values[:BOX_LENGTH]
    if not all(map(math.isfinite, values)):
        raise LabelError("has a value that is not finite")
    if meaning is Meaning.UNCLEAR and len(values) % 2 == 0:
        raise LabelError(
            "looks like a box followed by a score, a track id or keypoints, but could be a polygon, and the other "
            "rows do not settle it; remove those columns, or add `task: pose` or `task: segment` to data.yaml"
        )
    if values and max(values) > MAX_FRACTION:
        raise LabelError("has a value far above 1, but YOLO's are fractions of the image")
    if len(values) == BOX_LENGTH:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 6 or len(values) % 2:
        raise LabelError("is neither 'class x y width height' nor a class and a polygon")
    return bounds(values[0::2], values[1::2])
