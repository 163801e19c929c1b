"""The VOC devkit's result files: one a class, a line a detection: `image score xmin ymin xmax ymax`."""

import hashlib
import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError, suggest
from detector.names import match_names
from detector.runtime.files import MAX_NAME_BYTES, write_whole
from detector.structures import Detections

PREFIX = "comp4_det_test_"
_UNSAFE_IN_FILE_NAMES = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff<>:"/\\|?*%]')
ONE_BASED = np.array([1, 1, 0, 0])


def write_devkit(folder: Path, index: DatasetIndex, detections: Detections) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    image_ids = np.array([*map(written_id, index.ids.tolist())])
    for label, file_name in enumerate(file_names(index.classes)):
        images, boxes, scores, _ = detections.select(np.flatnonzero(detections.labels == label))
        rows = zip(image_ids[images].tolist(), scores.tolist(), *(boxes + ONE_BASED).T.tolist(), strict=True)
        text = "".join(map("%s %.8g %.3f %.3f %.3f %.3f\n".__mod__, rows))
        write_whole(folder / file_name, text)


def file_names(classes: list[str]) -> list[str]:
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


def written_id(id: str) -> str:
    """Spells out what a line of UTF-8 text would lose: line breaks, bytes that are not UTF-8, and outer spaces."""
    visible = id if id.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in id)
    return re.sub("^ | $", r"\\x20", visible)


def class_of(path: Path, classes: list[str]) -> str:
    stem = unquote(path.stem)
    endings = [stem[underscore.end() :] for underscore in re.finditer("_", stem)]  # The longest comes first.
    for ending in [stem.removeprefix(PREFIX), stem, *endings]:
        if labels := match_names([ending], classes):
            return classes[labels[ending]]
    raise DetectorError(f"{path} is not named after a class of the data set. {suggest(stem.split('_')[-1], classes)}")
