"""Reads the detections that `eval detections=` names, in whichever form they have."""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from detector.datasets.discovery.folder import Folder
from detector.datasets.discovery.matching import ImageFinder
from detector.datasets.formats.coco_json import read_json
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import LabelError, read_text, reading
from detector.evaluation.coco import coco_results
from detector.evaluation.coco_ids import labels_by_name
from detector.evaluation.devkit import read_devkit
from detector.names import match_names
from detector.structures import MAX_FRACTION, Detections

log = logging.getLogger(__name__)

Row = tuple[float, ...]  # image, label, score, left, top, right, bottom
LINE_FORMS = "'ID x y width height score', in fractions, or 'NAME score left top right bottom', in pixels"


def read_detections(path: Path, index: DatasetIndex) -> Detections:
    if path.is_dir():
        return _read_folder(path, index)
    with reading(path):
        entries = read_json(path)
        is_ours = isinstance(entries, list) and entries and isinstance(entries[0], dict) and "detections" in entries[0]
        return _from_predictions(entries, index) if is_ours else coco_results(entries, index)


def _image_numbers(index: DatasetIndex, same_suffix: bool) -> Callable[[str], int | None]:
    """Gives the position in the split of the image that a file's path stands for."""
    numbers = {Path(path).absolute().as_posix(): number for number, path in enumerate(index.paths.tolist())}
    finder = ImageFinder(Folder(Path(), scan=False), numbers)
    return lambda file: numbers.get(finder.by_ending(file.replace("\\", "/"), same_suffix) or "")


def _from_predictions(entries: list[Any], index: DatasetIndex) -> Detections:
    """The detections.json that `predict` writes. It may cover more images than the split has."""
    find, rows = _image_numbers(index, same_suffix=True), []
    files: dict[int, str] = {}
    names: list[str] = []
    for number, entry in enumerate(entries, start=1):
        try:
            if (image := find(entry["file"])) is None:
                continue
            if image in files:
                raise LabelError(f"both {files[image]} and {entry['file']} are taken for {index.paths[image]}")
            files[image] = entry["file"]
            size, known = (entry["width"], entry["height"]), index.image_sizes[image]
            if known.all() and (size != known).any():
                raise LabelError("{} is {} x {} here, and {} x {} in the data".format(entry["file"], *size, *known))
            for found in entry["detections"]:
                names.append(str(found["class"]))
                left, top, right, bottom = map(float, found["box"])
                rows.append(_row(image, -1, float(found["score"]), left, top, right, bottom))
        except LabelError as error:
            raise LabelError(f"entry {number}: {error}") from None
        except (KeyError, TypeError, ValueError, AttributeError):
            raise LabelError(
                f"entry {number} needs a file, its size, and detections with a class, a score and a box"
            ) from None
    if not files:
        raise LabelError(f"none of its images is in {index.name}")
    labels = match_names(names, index.classes)
    rows = [(row[0], labels[name], *row[2:]) for name, row in zip(names, rows, strict=True) if name in labels]
    if unknown := {*names} - labels.keys():  # A model may know more classes than the data has.
        log.warning("Left out, because the data has no such classes: %s", ", ".join(map(repr, sorted(unknown))))
    if len(files) < len(index):
        log.warning("%d images of %s have no entry, so their objects are missed.", len(index) - len(files), index.name)
    if rows and (lowest := min(row[2] for row in rows)) > 0.1:
        log.warning(
            "No score is under %.2f, which lowers mAP. For the full figure, predict with threshold=0.01.", lowest
        )
    return _as_detections(rows)


def _read_folder(folder: Path, index: DatasetIndex) -> Detections:
    """A text file for each image, if any is named after one, and else the devkit's file for each class."""
    find = _image_numbers(index, same_suffix=False)
    names = [path.relative_to(folder) for path in sorted(folder.rglob("*.[tT][xX][tT]"))]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    image_stems = {name.stem for name in names} & {Path(path).stem for path in index.paths.tolist()}
    if image_stems <= match_names(image_stems, index.classes).keys():
        return read_devkit(folder, index)
    label_of = cache(lambda name: labels_by_name(index.classes, [name])[0])
    seen: dict[int, Path] = {}
    rows: list[Row] = []
    others = []
    for name in names:
        with reading(folder / name):
            if (image := find(str(name))) is None:
                others += [name] * (name.name != "classes.txt")
            elif seen.setdefault(image, name) != name:
                raise LabelError(f"it is of the same image as {seen[image]}")
            else:
                rows += _read_lines(read_text(folder / name), image, index, label_of)
    if others:
        log.warning(
            "%d files, such as %s, are of no image in %s, and are left out.", len(others), others[0], index.name
        )
    return _as_detections(rows)


def _read_lines(text: str, image: int, index: DatasetIndex, label_of: Callable[[str], int]) -> Iterable[Row]:
    for number, line in enumerate(text.splitlines(), start=1):
        if not line.strip():
            continue
        try:
            name, *fields = line.strip().rsplit(None, 5)  # A name may hold spaces.
            first, second, third, fourth, fifth = values = [*map(float, fields)]
            if name.isdecimal() and max(values) <= MAX_FRACTION:
                if int(name) >= len(index.classes):
                    raise LabelError(f"there is no class {name}: ids count from 0, and there are {len(index.classes)}")
                box = [first - third / 2, second - fourth / 2, first + third / 2, second + fourth / 2]
                yield _row(image, int(name), fifth, *box * np.tile(index.image_sizes[image], 2))
            else:
                yield _row(image, label_of(name), *values)
        except LabelError as error:
            raise LabelError(f"line {number}: {error}") from None
        except ValueError:
            raise LabelError(f"line {number} is not {LINE_FORMS}: {line[:80]!r}") from None


def _row(*values: float) -> Row:
    *_, left, top, right, bottom = values
    if not np.isfinite(values).all() or right < left or bottom < top:
        raise LabelError("a box is inverted, or a number is not finite")
    return values


def _as_detections(rows: list[Row]) -> Detections:
    table = np.array(rows, float).reshape(-1, 7)
    return Detections(table[:, 0].astype(np.int64), table[:, 3:], table[:, 2], table[:, 1].astype(np.int64))
