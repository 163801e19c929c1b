"""The VOC devkit's result files: one a class, a line a detection: `image score xmin ymin xmax ymax`."""

import hashlib
import logging
import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.datasets.labels import LabelError, read_text, reading
from detector.errors import DetectorError, suggest
from detector.names import match_names
from detector.runtime.files import MAX_NAME_BYTES
from detector.structures import Detections

log = logging.getLogger(__name__)

PREFIX = "comp4_det_test_"
MAX_BYTES = 2 << 30
_ANY_PREFIX = re.compile(r"(comp\d+_)?(.*_)?det_[^_]+_")
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff<>:"/\\|?*%]')
_ONE_BASED = np.array([1, 1, 0, 0])


def write_devkit(folder: Path, index: DatasetIndex, detections: Detections) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    image_ids = np.array([*map(_written_id, index.ids.tolist())])
    for label, file_name in enumerate(_file_names(index.classes)):
        own = detections.select(np.flatnonzero(detections.labels == label))
        rows = zip(
            image_ids[own.images].tolist(),
            own.scores.tolist(),
            *(own.boxes + _ONE_BASED).T.tolist(),
            strict=True,
        )
        text = "".join(map("%s %.8g %.3f %.3f %.3f %.3f\n".__mod__, rows))
        (folder / file_name).write_text(text, encoding="utf-8")


def read_devkit(folder: Path, index: DatasetIndex) -> Detections:
    """Reads a folder of files that are named `CLASS.txt` or `ANYTHING_CLASS.txt`."""
    files: dict[str, Path] = {}
    written_names = dict(zip(_file_names(index.classes), index.classes, strict=True))
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() != ".txt" or path.name.startswith("."):
            continue
        name = written_names.get(path.name) or _class_of(path, index.classes)
        if files.setdefault(name, path) != path:
            raise DetectorError(f"{files[name]} and {path} both hold results for '{name}'. Keep one of them.")
    if not files:
        raise DetectorError(f"{folder} holds no result files, such as {PREFIX}{index.classes[0]}.txt.")
    if absent := [name for name in index.classes if name not in files]:
        log.warning("%s has no file for %s, which therefore score 0.", folder, ", ".join(absent))
    numbers = {spell(id): number for spell in (_written_id, str) for number, id in enumerate(index.ids.tolist())}
    parts = []
    for name, path in files.items():
        with reading(path):
            images, values = _read_lines(path, numbers, index.name)
        labels = np.full(len(images), index.classes.index(name))
        parts.append(Detections(images, values[:, 1:] - _ONE_BASED, values[:, 0], labels))
    return Detections.concatenate(parts)


def _file_names(classes: list[str]) -> list[str]:
    """Returns each class's file name. One that is too long, or that differs from another only in case, gets a hash."""
    stems = [
        PREFIX + _UNSAFE_IN_FILE_NAMES.sub(lambda match: quote(match[0], safe="", errors="surrogatepass"), name)
        for name in classes
    ]
    names, uses = [], Counter(stem.casefold() for stem in stems)
    for stem in stems:
        if len(f"{stem}.txt".encode()) > MAX_NAME_BYTES or uses[stem.casefold()] > 1:
            ending = f"~{hashlib.sha256(stem.encode()).hexdigest()[:8]}.txt"
            names.append(stem.encode()[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending)
        else:
            names.append(f"{stem}.txt")
    return names


def _written_id(id: str) -> str:
    """Spells out what a line of UTF-8 text would lose: line breaks, bytes that are not UTF-8, and outer spaces."""
    visible = id if id.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in id)
    return re.sub("^ | $", r"\\x20", visible)


def _class_of(path: Path, classes: list[str]) -> str:
    stem = unquote(path.stem)
    endings = [stem[underscore.end() :] for underscore in re.finditer("_", stem)]  # The longest comes first.
    for ending in [stem.removeprefix(PREFIX), stem, *endings]:
        if labels := match_names([ending], classes):
            return classes[labels[ending]]
    hint = suggest(_ANY_PREFIX.sub("", stem), classes)
    raise DetectorError(f"{path} is not named after a class of the data set. {hint}")


def _read_lines(path: Path, numbers: dict[str, int], split_name: str) -> tuple[np.ndarray, np.ndarray]:
    images, values = [], []
    for line_number, line in enumerate(read_text(path, MAX_BYTES).splitlines(), start=1):
        if not (line := line.strip()):
            continue
        try:
            image_id, score, xmin, ymin, xmax, ymax = line.rsplit(None, 5)  # An id may hold spaces.
            values.append((float(score), float(xmin), float(ymin), float(xmax), float(ymax)))
            images.append(numbers[image_id])
        except ValueError:
            raise LabelError(f"line {line_number} is not 'image score xmin ymin xmax ymax': {line[:80]!r}") from None
        except KeyError:
            raise LabelError(f"line {line_number} is for image '{image_id}', which is not in {split_name}") from None
    array = np.array(values).reshape(-1, 5)
    if len(faulty := np.flatnonzero(~np.isfinite(array).all(axis=1))):
        raise LabelError(f"detection {faulty[0] + 1} has a number that is not finite")
    return np.array(images, np.int64), array
