"""COCO's annotation files."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.boxes import sizes
from detector.datasets.formats.interface import START_BYTES, FilePerSet, ImageToWrite, Locate, Writable
from detector.datasets.labels import NOT_CLASSES, LabelError, LabelledImage, Problem, Split, read_text, rotated_bounds
from detector.names import clean_name

MAX_JSON_BYTES = 2 << 30
_OUTLINE = re.compile(r'"segmentation"\s*:\s*\[[-+0-9.,eE \t\r\n\[\]]*\]')
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


class CocoJson(FilePerSet, Writable):
    name, title, suffix = "coco", "COCO JSON", ".json"
    sign = r'\A\s*\{.*?"(images|annotations)"\s*:\s*\[\s*[{\]]'
    usual_stem = r"(?i)instances_.*|.*\.coco"

    def recognises(self, start: str, path: Path) -> bool:
        # A long list of categories may come first. A file that holds nothing else is Label Studio's notes.json.
        goes_on = re.match(r'(?s)\s*\{.*?"categories"\s*:\s*\[', start) and path.stat().st_size > START_BYTES
        return not path.name.startswith(_OTHER_TASKS) and bool(goes_on or super().recognises(start, path))

    def read(self, file: str, locate: Locate, problems: list[Problem]) -> tuple[list[Split], list[str]]:
        split = _read_split(file, locate, problems)
        return [split], list(split.category_ids)

    def write(self, images: Sequence[ImageToWrite], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
        entries = []
        annotations: list[dict[str, Any]] = []
        for id, (file, (width, height), labels, boxes) in enumerate(images, start=1):
            entries.append({"id": id, "file_name": file.name, "width": width, "height": height})
            for label, box in zip(labels, boxes, strict=True):
                shape = {"bbox": np.r_[box[:2], sizes(box)].round(2).tolist(), "area": round(sizes(box).prod(), 2)}
                ids = {"id": len(annotations) + 1, "image_id": id, "category_id": label + 1}
                annotations.append(ids | shape | {"segmentation": [], "iscrowd": 0})
        categories = [{"id": id, "name": name, "supercategory": ""} for id, name in enumerate(classes, start=1)]
        # Importers require the empty entries too.
        content = {"info": {}, "licenses": [], "images": entries, "annotations": annotations, "categories": categories}
        yield "annotations/instances_default.json", json.dumps(content)


def read_json(path: Path) -> Any:
    """Outlines are most of a COCO file, and are never used, so they are cut out unparsed."""
    try:
        return json.loads(_OUTLINE.sub(r'"segmentation":0', read_text(path, MAX_JSON_BYTES)))
    except json.JSONDecodeError as error:
        place = error.doc[max(error.pos - 40, 0) : error.pos + 20]  # Line numbers have moved with the cuts.
        raise LabelError(f"the JSON is broken ({error.msg}, near {place!r})") from None
    except RecursionError:
        raise LabelError("the JSON is nested too deeply") from None


def id_text(id: object) -> str:
    """Tools write one id as 7, 7.0 or "7"."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def _read_split(file: str, locate: Locate, problems: list[Problem]) -> Split:
    content = read_json(Path(file))
    is_bare = isinstance(content, dict) and not content.get("annotations") and "categories" not in content
    categories = {} if is_bare else _by_id(content, "categories", "name")
    names = {id: clean_name(entry["name"]) for id, entry in categories.items()}
    images = {}
    for id, entry in _by_id(content, "images", "id").items():
        file_name = str(entry.get("file_name") or id).replace("\\", "/")
        base = file_name.rpartition("/")[2]
        size = entry.get("width"), entry.get("height")
        images[id] = LabelledImage(
            base.rpartition(".")[0] or base, locate(file_name, ""), file, size, coco_id=entry["id"]
        )

    used = set()
    for number, entry in enumerate(_entries(content, "annotations") if "annotations" in content else [], start=1):
        try:
            image, category = images.get(id_text(entry["image_id"])), id_text(entry["category_id"])
            if image is None:
                raise LabelError(f"is for image id {entry['image_id']!r}, which is not among the images")
            if category not in names:
                raise LabelError(f"has the unknown class id {entry['category_id']!r}")
            if not names[category]:
                raise LabelError(f"has the class id {entry['category_id']!r}, whose name is empty")
            x, y, width, height = map(float, entry["bbox"])
            area = math.nan if entry.get("area") is None else float(entry["area"])
            crowd = bool(int(entry.get("iscrowd") or 0))
            box = x, y, x + width, y + height
            attributes = entry.get("attributes")  # CVAT writes a turned box as the upright one and an angle.
            if rotation := (isinstance(attributes, dict) and attributes.get("rotation")) or entry.get("rotation"):
                box = rotated_bounds(box, float(rotation))
            image.objects.append((names[category], box, False, crowd, area))
            used.add(category)
        except (KeyError, TypeError, ValueError, LabelError) as error:
            causes = {KeyError: f"has no {error}", LabelError: str(error)}
            cause = causes.get(type(error), "needs a bbox of four numbers, and numbers for area, iscrowd and rotation")
            problems.append(Problem(file, f"annotation {number} {cause} (its id is {entry.get('id')})"))

    # Roboflow declares the parent of all the classes as one more, sometimes under the name of a real one.
    parents = {str(entry.get("supercategory")) for entry in categories.values()}
    stand_ins = {
        id for id, entry in categories.items() if entry.get("supercategory") == "none" and entry["name"] in parents
    }
    real = [id for id in names if id in used or not (id in stand_ins or names[id].lower() in NOT_CLASSES)]
    category_ids = {names[id]: categories[id]["id"] for id in real}
    category_ids |= {names[id]: categories[id]["id"] for id in real if id in used}
    return Split("", list(images.values()), category_ids)


def _entries(content: Any, key: str) -> list[dict[str, Any]]:
    entries = content.get(key) if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LabelError(f"this is not a COCO annotation file: it has no list of '{key}'")
    return entries


def _by_id(content: Any, key: str, required: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for number, entry in enumerate(_entries(content, key), start=1):
        for field in ("id", required):
            if entry.get(field) is None:
                raise LabelError(f"entry {number} of '{key}' has no '{field}'")
        if entries.setdefault(id_text(entry["id"]), entry) != entry:
            raise LabelError(f"two of the '{key}' have the id {entry['id']!r}")
    return entries
