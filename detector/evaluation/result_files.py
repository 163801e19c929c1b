"""Reads the detections that `eval detections=` names, in whichever form they have."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from detector.datasets.discovery.matching import name_key
from detector.datasets.formats.coco_json import read_json
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import Box, LabelError, read_text, reading
from detector.errors import DetectorError
from detector.evaluation import devkit
from detector.evaluation.coco_ids import labels_by_name, match_categories, match_images
from detector.names import match_names
from detector.structures import MAX_FRACTION, Detections

log = logging.getLogger(__name__)

Row = tuple[float, ...]  # image, label, score, left, top, right, bottom
LINE_FORMS = "'ID x y width height score', in fractions, or 'NAME score left top right bottom', in pixels"
MAX_BYTES = 2 << 30


def read_detections(path: Path, index: DatasetIndex) -> Detections:
    if path.is_dir():
        return _read_folder(path, index)
    with reading(path):
        if not isinstance(entries := read_json(path), list):
            raise LabelError("COCO results are a list of objects with image_id, category_id, bbox and score")
        is_ours = entries and isinstance(entries[0], dict) and "detections" in entries[0]
        return _from_predictions(entries, index) if is_ours else _from_coco(entries, index)


def _from_coco(entries: list[Any], index: DatasetIndex) -> Detections:
    def parse(entry: Any) -> Iterator[Row]:
        x, y, width, height = map(float, entry["bbox"])
        if not all(isinstance(entry[key], int | float | str) for key in ("image_id", "category_id")):
            raise TypeError
        yield 0, 0, float(entry["score"]), *_box(x, y, x + width, y + height)

    found = _parse_each("detection", entries, parse, "needs an image_id, a category_id, a score and a 4-number bbox")
    found = found._replace(images=match_images(index, [entry["image_id"] for entry in entries]))
    return found._replace(labels=match_categories(index, entries, found))


def _from_predictions(entries: list[Any], index: DatasetIndex) -> Detections:
    """The detections.json that `predict` writes. It may cover more images than the split has."""
    find, covered, names = _image_finder(index, same_suffix=True), [], []

    def parse(entry: Any) -> Iterator[Row]:
        if (image := find(entry["file"])) is not None:
            covered.append(image)
            size, known = (entry["width"], entry["height"]), index.image_sizes[image]
            if known.all() and (size != known).any():
                raise LabelError("{} is {} x {} here, and {} x {} in the data".format(entry["file"], *size, *known))
            for found in entry["detections"]:
                names.append(str(found["class"]))
                yield image, 0, float(found["score"]), *_box(*map(float, found["box"]))

    found = _parse_each("entry", entries, parse, "needs a file, its size, and detections with a class, score and box")
    if not covered:
        raise LabelError(f"none of its images is in {index.name}")
    known = match_names(names, index.classes)
    labels = np.array([known.get(name, -1) for name in names], np.int64)
    found = found._replace(labels=labels).select(labels >= 0)
    if unknown := {*names} - known.keys():  # A model may know more classes than the data has.
        log.warning("Left out, because the data has no such classes: %s", ", ".join(map(repr, sorted(unknown))))
    if absent := len(index) - len(covered):
        log.warning("%d images of %s have no entry, so their objects are missed.", absent, index.name)
    if len(found.scores) and (low := found.scores.min()) > 0.1:
        log.warning("No score is under %.2f, which lowers mAP. For the full figure, predict with threshold=0.01.", low)
    return found


def _read_folder(folder: Path, index: DatasetIndex) -> Detections:
    """A text file for each image, if any is named after one, and else the devkit's file for each class."""
    names = [path.relative_to(folder) for path in sorted(folder.rglob("*.[tT][xX][tT]"))]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    image_stems = {name.stem for name in names} & {Path(path).stem for path in index.paths.tolist()}
    if image_stems <= match_names(image_stems, index.classes).keys():
        return _read_devkit(folder, [folder / name for name in names if len(name.parts) == 1], index)
    label_of = cache(lambda name: labels_by_name(index.classes, [name])[0])

    def parse(image: int, name: str, *values: float) -> Row:
        if not name.isdecimal() or max(values) > MAX_FRACTION:
            return image, label_of(name), values[0], *_box(*values[1:])
        if int(name) >= len(index.classes):
            raise LabelError(f"there is no class {name}: ids count from 0, and there are {len(index.classes)}")
        x, y, width, height, score = values
        box = _box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return image, int(name), score, *box * np.tile(index.image_sizes[image], 2)

    find, parts, others = _image_finder(index, same_suffix=False), [], []
    for name in names:
        with reading(folder / name):
            image = find(str(name))
        if image is not None:
            parts.append(_parse_lines(folder / name, partial(parse, image), LINE_FORMS))
        elif name.name != "classes.txt":
            others.append(name)
    if others:
        log.warning("Left out, as they are of no image in %s: %d files, such as %s", index.name, len(others), others[0])
    return Detections.concatenate(parts)


def _read_devkit(folder: Path, paths: list[Path], index: DatasetIndex) -> Detections:
    """From files that are named `CLASS.txt` or `ANYTHING_CLASS.txt`."""
    files: dict[str, Path] = {}
    written_names = dict(zip(devkit.file_names(index.classes), index.classes, strict=True))
    for path in paths:
        name = written_names.get(path.name) or devkit.class_of(path, index.classes)
        if files.setdefault(name, path) != path:
            raise DetectorError(f"{files[name]} and {path} both hold results for '{name}'. Keep one of them.")
    if not files:
        raise DetectorError(f"{folder} holds no result files, such as {devkit.PREFIX}{index.classes[0]}.txt.")
    if absent := [name for name in index.classes if name not in files]:
        log.warning("%s has no file for %s, which therefore score 0.", folder, ", ".join(absent))
    numbers = {spell(id): number for spell in (devkit.written_id, str) for number, id in enumerate(index.ids.tolist())}

    def parse(label: int, id: str, *values: float) -> Row:
        if id not in numbers:
            raise LabelError(f"the image '{id}' is not in {index.name}")
        return numbers[id], label, *values

    form = "'image score xmin ymin xmax ymax'"
    parts = [_parse_lines(path, partial(parse, index.classes.index(name)), form) for name, path in files.items()]
    found = Detections.concatenate(parts)
    return found._replace(boxes=found.boxes - devkit.ONE_BASED)


def _image_finder(index: DatasetIndex, same_suffix: bool) -> Callable[[str], int | None]:
    """Gives the position of the image with a file's stem whose path ends most like the file's, for one file each."""
    paths = [name_key(Path(path).absolute().as_posix(), lenient=False) for path in index.paths.tolist()]
    by_stem = defaultdict(list)
    for image, path in enumerate(paths):
        by_stem[PurePosixPath(path).stem].append(image)
    taken: dict[int, str] = {}

    def find(file: str) -> int | None:
        path = PurePosixPath(name_key(file.replace("\\", "/"), lenient=False))
        images = [n for n in by_stem[path.stem] if not same_suffix or paths[n].endswith(path.suffix)]
        for start in reversed(range(len(path.parts) - 1)):
            tail = "/" + "/".join(path.parts[start:-1])
            images = [n for n in images if paths[n].rpartition("/")[0].endswith(tail)] or images
        if len(images) > 1:
            raise LabelError(f"'{file}' could be any of {len(images)} images of that name")
        for image in images:
            if image in taken:
                raise LabelError(f"both {taken[image]} and {file} are taken for {index.paths[image]}")
            taken[image] = file
        return images[0] if images else None

    return find


def _parse_lines(path: Path, parse: Callable[..., Row], form: str) -> Detections:
    """`parse` is given each line's name, which may hold spaces, and the five numbers after it."""

    def parse_line(line: str) -> Iterator[Row]:
        if line := line.strip():
            name, first, second, third, fourth, fifth = line.rsplit(None, 5)
            yield parse(name, float(first), float(second), float(third), float(fourth), float(fifth))

    with reading(path):
        return _parse_each("line", read_text(path, MAX_BYTES).splitlines(), parse_line, f"is not {form}")


def _parse_each(noun: str, items: Iterable[Any], parse: Callable[[Any], Iterable[Row]], complaint: str) -> Detections:
    """A fault is reported with the number of its item, and with the `complaint` if that has the wrong form."""
    rows = []
    for number, item in enumerate(items, start=1):
        try:
            for row in parse(item):
                if not math.isfinite(sum(row)):
                    raise LabelError("a number is not finite")
                rows.append(row)
        except LabelError as error:
            raise LabelError(f"{noun} {number}: {error}") from None
        except (KeyError, TypeError, ValueError, AttributeError):
            raise LabelError(f"{noun} {number} {complaint}: {str(item)[:80]!r}") from None
    table = np.array(rows, float).reshape(-1, 7)
    return Detections(table[:, 0].astype(np.int64), table[:, 3:], table[:, 2], table[:, 1].astype(np.int64))


def _box(left: float, top: float, right: float, bottom: float) -> Box:
    if right < left or bottom < top:
        raise LabelError("a box is inverted")
    return left, top, right, bottom
