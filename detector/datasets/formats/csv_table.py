"""Tables with a row for each box, as TensorFlow's Object Detection API and Kaggle's data sets have them."""

import csv
import io
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.boxes import sizes
from detector.datasets.formats.csv_columns import Columns, Form, columns_of, names_a_box
from detector.datasets.formats.interface import FilePerSet, Locate
from detector.datasets.formats.voc_xml import FLAGS
from detector.datasets.labels import LabelError, LabelledImage, Problem, Split, read_text
from detector.images import Header, or_error, read_header
from detector.names import clean_name

log = logging.getLogger(__name__)

ONLY_CLASS = "object"
MAX_TITLE_LINES = 10  # Above the columns' names.
MAX_FRACTION = 1.5  # A table with no larger number cannot be counting pixels.
MARGIN = 0.005  # The share of its image by which a box may overshoot and still fit.
MIN_EVIDENCE = 3  # A form is ruled out if it misfits so many times as many boxes as another, with one added.
_FLAG_KEYS = ("difficult", "crowd")
_DELIMITERS = ",;\t|"
_BLANKS = ("", "nan", "na", "n/a", "null", "none")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MEANINGS: dict[Form, str] = {
    "xyxy": "two corners",
    "xywh": "a top left corner and a size",
    "cxcywh": "a centre and a size",
}


class _Row(NamedTuple):
    line: int
    box: list[str]  # Empty for an image with no objects.
    cells: dict[str, str]  # By the keys of `Columns.others`.


class CsvTable(FilePerSet):
    name, title, suffix = "csv", "CSV", ".csv"
    rank = 2  # A table is most often made from the label files beside it.

    def recognises(self, start: str, path: Path) -> bool:
        return _find_header(start) is not None

    def read(self, file: str, locate: Locate, problems: list[Problem]) -> tuple[list[Split], list[str]]:
        header, columns, rows = _read_rows(file)
        if "class" not in columns.others:
            cause = f"no column is called `class` or `label`, so every box is of one class: '{ONLY_CLASS}'"
            problems.append(Problem(file, cause, "warning"))
        subsets: dict[str, dict[str, LabelledImage]] = defaultdict(dict)
        boxed, path_of = [], cache(locate)
        for row in rows:
            subset = row.cells.get("split", "")
            path = path_of(row.cells["image"].replace("\\", "/"), subset)
            image = subsets[subset].setdefault(path, LabelledImage(Path(path).stem, path, file))
            if row.box:
                boxed.append((row, image))
        if boxed:
            _add_objects(boxed, columns.forms, [header[number] for number in columns.box])
        return [Split(name, [*images.values()]) for name, images in subsets.items()] or [Split("", [])], []


def _parse(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise LabelError(f"line {reader.line_num} cannot be parsed ({error})") from None


def _find_header(text: str) -> tuple[int, str] | None:
    """The line that names the columns, and the delimiter with which it does."""
    for number, line in enumerate(islice(io.StringIO(text, newline=None), MAX_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            if len(cells := line.split(delimiter)) > 1 and names_a_box(cells):
                return number, delimiter
    return None


def _read_rows(file: str) -> tuple[list[str], Columns, list[_Row]]:
    text = read_text(file)
    header_line, delimiter = _find_header(text) or (1, ",")
    lines = (entry for entry in _parse(text, delimiter) if entry[0] >= header_line)
    _, header = next(lines, (0, []))
    columns, rows = columns_of(header), []
    needed = max(*columns.box, *columns.others.values()) + 1
    for line, cells in lines:
        if not any(cells) or cells == header:  # Joining two files repeats the header.
            continue
        if len(cells) < needed or any(cells[len(header) :]):
            raise LabelError(f"line {line} has {len(cells)} cells, but there are {len(header)} columns")
        if not cells[columns.others["image"]]:
            raise LabelError(f"line {line} names no image")
        if any("\n" in cells[number] for number in columns.others.values()):
            raise LabelError(f"a name has a line break, or a quotation mark is not closed: on line {line} or above")
        box = [cells[number] for number in columns.box]
        if len(box) == 1:
            box = re.findall(r"[^][(),;\s]+", box[0])
        is_blank = all(cell.lower() in _BLANKS for cell in box)
        rows.append(_Row(line, [] if is_blank else box, {key: cells[n] for key, n in columns.others.items()}))
    return header, columns, rows


def _numbers(rows: Sequence[_Row]) -> np.ndarray:
    """(N, 4). A comma is a decimal mark, if the table shows that it does not mark thousands."""
    cells = [(row.line, cell) for row in rows for cell in row.box]
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if commas and (all(_THOUSANDS.fullmatch(cell) for _, cell in commas) or any("." in cell for _, cell in cells)):
        raise LabelError(
            "a comma could mark decimals or thousands: '{1}' on line {0}. Write numbers as in 1234.5".format(*commas[0])
        )
    numbers = np.empty((len(rows), 4))
    for position, row in enumerate(rows):
        try:
            x, y, third, fourth = (float(cell.replace(",", ".")) for cell in row.box)
        except ValueError:
            raise LabelError(f"line {row.line} needs a box of four numbers: it has {row.box}") from None
        numbers[position] = x, y, third, fourth
    return numbers


def _add_objects(boxed: list[tuple[_Row, LabelledImage]], forms: Sequence[Form], names: list[str]) -> None:
    """`names` are those of the box's columns."""
    rows, images = zip(*boxed, strict=True)
    numbers = _numbers(rows)
    in_fractions = bool((abs(np.nan_to_num(numbers)) <= MAX_FRACTION).all() and np.nan_to_num(numbers % 1).any())
    stated = np.array([[_side(row.cells.get(key, "")) for key in ("width", "height")] for row in rows])
    if np.allclose(stated, sizes(numbers), rtol=0, atol=1):  # Beside corners, `width` may be the box's own.
        stated[:] = math.nan
    form = forms[0]
    if forms != ("xyxy",):
        limits = np.ones_like(stated) if in_fractions else _image_sizes(stated, images)
        form = _settle(numbers, limits, forms, names)
        log.info("In %s, a box is read as %s.", images[0].label_file, _MEANINGS[form])

    for row, image, box, size in zip(rows, images, _corners(numbers, form).tolist(), stated.tolist(), strict=True):
        image.in_fractions, image.stated_size = in_fractions, (size[0], size[1]) if sum(size) > 0 else None
        # Open Images writes -1 for a flag that is not known.
        flags = [FLAGS.get(row.cells.get(key, "").lower().removesuffix(".0").replace("-1", "0")) for key in _FLAG_KEYS]
        difficult, crowd = flags
        if not (name := clean_name(row.cells.get("class", ONLY_CLASS))):
            image.faults.append(f"line {row.line} has a box but no class")
        elif difficult is None or crowd is None:
            image.faults.append(f"line {row.line} has a flag for difficult or crowd that is neither 0 nor 1")
        else:
            image.objects.append((name, tuple(box), difficult, crowd, math.nan))


def _side(cell: str) -> float:
    """A stated width or height is only a hint, so one that is not plainly a whole number is passed over."""
    return float(match[1]) if (match := re.fullmatch(r"(\d+)([.,]00?)?", cell)) else math.nan


def _image_sizes(stated: np.ndarray, images: Sequence[LabelledImage]) -> np.ndarray:
    """(N, 2): as the table states them, or else as the files do. They are NaN for an image that is missing."""

    @cache
    def size_of(path: str) -> tuple[float, ...]:
        header = or_error(read_header, path)
        return header.displayed_size if isinstance(header, Header) else (math.nan,) * 2

    return np.array([size if size.min() > 0 else size_of(i.path) for size, i in zip(stated, images, strict=True)])


def _corners(numbers: np.ndarray, form: Form) -> np.ndarray:
    point, rest = np.split(numbers, 2, axis=1)
    start = point - rest / 2 if form == "cxcywh" else point
    return numbers if form == "xyxy" else np.hstack([start, start + rest])


def _settle(numbers: np.ndarray, limits: np.ndarray, forms: Sequence[Form], names: list[str]) -> Form:
    """The one form in which the boxes lie within images of these sizes. A few faulty boxes do not decide it."""

    def count_misfits(form: Form) -> int:
        boxes, margins = _corners(numbers, form), np.nan_to_num(MARGIN * limits)
        is_outside = (boxes[:, :2] < -margins) | (boxes[:, 2:] > limits + margins)
        return int((is_outside | (sizes(boxes) < 0)).any(axis=1).sum())

    misfits = {form: count_misfits(form) for form in forms}
    fewest, quoted = min(misfits.values()), ", ".join(f"'{name}'" for name in names)
    if fewest >= max(len(numbers) / 2, MIN_EVIDENCE):
        meanings = " or as ".join(_MEANINGS[form] for form in forms)
        raise LabelError(f"most boxes do not fit their images: {quoted}, read as {meanings}")
    possible = [form for form in forms if misfits[form] < MIN_EVIDENCE * (fewest + 1)]
    if len(possible) > 1:
        points = {"xywh": "xmin and ymin", "cxcywh": "cx and cy"}
        renamed = "it" if len(names) == 1 else f"'{names[0]}' and '{names[1]}'"
        choices = (f"{f'bbox_{f}' if len(names) == 1 else points[f]} for {_MEANINGS[f]}" for f in possible)
        raise LabelError(
            f"the boxes can be read in more than one way: {quoted}. Rename {renamed} {', or '.join(choices)}"
        )
    return possible[0]
