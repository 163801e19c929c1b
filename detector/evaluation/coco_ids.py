"""Matches the ids in COCO result files to a split's images and classes.

A COCO annotation file states its ids. For other data sets an image's id is its file's stem, and a class's id is its
number in a YOLO set, or else its place among the class names, counted from 1. What is not certain is refused.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from detector.datasets.formats.coco_json import id_text
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import LabelError
from detector.errors import suggest
from detector.evaluation.voc import IOU_THRESHOLD, first_claims, nearest_boxes
from detector.names import match_names
from detector.structures import Detections

_NUMBER = re.compile(r"[0-9]{1,15}")  # Other programs would round a longer one.
_VOC_NUMBER = re.compile(r"[0-9]{4}_[0-9]{6}")  # Converters turn 2008_000001 into 2008000001.


def written_image_ids(index: DatasetIndex) -> list[int] | list[str]:
    """Returns each image's id. Stems become numbers, as is usual in COCO files, if that keeps them all apart."""
    if index.states_image_ids:
        return index.coco_ids.tolist()
    stems = index.ids.tolist()
    numbers = [int(stem) for stem in stems if _NUMBER.fullmatch(stem)]
    return numbers if len({*numbers}) == len(stems) else stems


def match_images(index: DatasetIndex, ids: Sequence[int | float | str]) -> np.ndarray:
    """Returns the position in the split of the image that each id stands for."""
    own_ids = index.coco_ids if index.states_image_ids else index.ids
    exact, loose = defaultdict(list), defaultdict(list)
    for image, (own_id, path) in enumerate(zip(map(id_text, own_ids.tolist()), index.paths.tolist(), strict=True)):
        exact[own_id].append(image)
        if not index.states_image_ids:
            stem = PurePath(path).stem or own_id
            number = str(int(stem)) if stem.isdecimal() or _VOC_NUMBER.fullmatch(stem) else stem
            for spelling in {stem, PurePath(path).name, number}:
                loose[spelling].append(image)

    images = {}
    for id in dict.fromkeys(ids):
        # The text "7" is the stem 7, but the number 7 could as well be 007.
        first, second = (exact, loose) if isinstance(id, str) else (loose, exact)
        fitting = first.get(id_text(id)) or second.get(id_text(id), [])
        if len(fitting) > 1:
            raise LabelError(f"image id {id!r} could be '{index.ids[fitting[0]]}' or '{index.ids[fitting[1]]}'")
        if not fitting:
            source = "those of its annotation file" if index.states_image_ids else "the stems of the images' files"
            raise LabelError(
                f"detection {ids.index(id) + 1} is for image id {id!r}, which is not in {index.name}. Its ids are "
                f"{source}, such as {written_image_ids(index)[0]!r}"
            )
        images[id] = fitting[0]
    return np.array([images[id] for id in ids], np.int64)


def match_categories(index: DatasetIndex, entries: Sequence[dict[str, Any]], found: Detections) -> np.ndarray:
    """Returns each entry's label. `found` holds the entries' images, boxes and scores."""
    if not entries or (not index.states_image_ids and all("category_name" in entry for entry in entries)):
        return labels_by_name(index.classes, [str(entry["category_name"]) for entry in entries])
    ids = [id_text(entry["category_id"]) for entry in entries]
    used = dict.fromkeys(ids)
    own = {id: label for label, id in enumerate(index.category_ids) if id is not None}
    numberings = [{id_text(id): label for id, label in own.items()}]
    if not index.states_image_ids and all(isinstance(id, int) for id in own):
        numberings.append({str(id - 1): label for id, label in own.items()})  # Counted from 0.
    readings = [np.array([labels[id] for id in ids], np.int64) for labels in numberings if used.keys() <= labels.keys()]
    expected = ", ".join(f"{id} for '{index.classes[own[id]]}'" for id in sorted(own, key=str)[:5])
    advice = f"The data set has {expected}{', ...' * (len(own) > 5)}"
    advice += "" if index.states_image_ids else ". Use those, or give each detection a category_name"
    if not readings:
        unknown = next(id for id in used if id not in numberings[0])
        raise LabelError(f"detection {ids.index(unknown) + 1} has the unknown class id {unknown}. {advice}")
    if len(readings) > 1 or not (index.states_category_ids or len(own) == 1):
        order = np.argsort(-found.scores, kind="stable")
        box, overlap = nearest_boxes(found.boxes[order], found.images[order], index.boxes, index.box_images)
        best = first_claims(box, overlap >= IOU_THRESHOLD)  # The most confident detection on each object.
        readings = [labels for labels in readings if _borne_out(labels[order[best]], index.labels[box[best]])]
    if len(readings) != 1:
        doubt = "count from 0 or from 1" if index.states_category_ids else "follow the order of the data set's classes"
        raise LabelError(f"neither its class ids nor its boxes show whether the ids {doubt}. {advice}")
    return readings[0]


def labels_by_name(classes: list[str], names: list[str]) -> np.ndarray:
    labels = match_names(names, classes)
    for name in names:
        if name not in labels:
            raise LabelError(f"the data set has no class {name!r}. {suggest(name, classes).rstrip('.?')}")
    return np.array([labels[name] for name in names], np.int64)


def _borne_out(given: np.ndarray, true: np.ndarray) -> bool:
    """Whether each label is given to objects of its own class at least as often as to those of any other."""
    counts = (np.bincount(true[given == label], minlength=label + 1) for label in np.unique(given))
    return len(given) > 0 and all(row[label] == row.max() for label, row in zip(np.unique(given), counts, strict=True))
