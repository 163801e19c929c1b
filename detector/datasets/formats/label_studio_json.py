"""Label Studio's own exports, JSON and JSON-MIN, whose coordinates are percentages of the image."""

import math
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from detector.datasets.formats.coco_json import read_json
from detector.datasets.formats.interface import FilePerSet, Locate
from detector.datasets.labels import Box, LabelError, LabelledImage, Problem, Split, bounds, ellipse_bounds
from detector.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from detector.names import clean_name

Region = dict[str, Any]  # A shape's coordinates and labels, with the size of its image.
_UPLOADED = re.compile(r"/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")


class LabelStudioJson(FilePerSet):
    name, title, suffix = "label-studio", "Label Studio's JSON", ".json"
    sign = r'\A\s*\[\s*\{(.*"(rectanglelabels|polygonlabels|ellipselabels)"|(?=.*"annotations"\s*:).*"data"\s*:\s*\{)'
    rank = 1

    def read(self, file: str, locate: Locate, problems: list[Problem]) -> tuple[list[Split], list[str]]:
        images = []
        for number, task in enumerate(read_json(Path(file)), start=1):
            where = f"task {task.get('id', number) if isinstance(task, dict) else number}"
            try:
                is_whole = "data" in task
                regions = _regions(task, where, file, problems) if is_whole else _regions_in_minimal(task)
                if regions is None:
                    cause = f"a task was skipped or has no annotation, so it is left out: {where}"
                    problems.append(Problem(file, cause, "warning"))
                    continue
                path = _find_image(task["data"] if is_whole else task, locate)
                images.append(image := LabelledImage(Path(path).stem, path, file, in_fractions=True))
                for region in regions:
                    _add_region(image, region, where, problems)
            except LabelError as error:
                problems.append(Problem(file, f"{where} {error}"))
            except (AttributeError, KeyError, TypeError):
                problems.append(Problem(file, f"{where} is not laid out as Label Studio exports a task"))
        return [Split("", images)], []


def _regions(task: dict[str, Any], where: str, file: str, problems: list[Problem]) -> list[Region] | None:
    """None if nobody has labelled the task. A model's `predictions` and unsubmitted `drafts` are not labels."""
    done = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda entry: (bool(entry.get("ground_truth")), entry.get("updated_at") or ""))
    if len(done) > 1 and not chosen.get("ground_truth"):
        problems.append(Problem(file, f"a task has several annotations, and the latest is used: {where}", "warning"))
    # A <Rectangle> and its <Labels> give two results with one id.
    regions: dict[object, Region] = defaultdict(dict)
    for number, result in enumerate(chosen["result"]):
        size = {key: result[key] for key in ("original_width", "original_height") if key in result}
        regions[result.get("id") or number] |= result.get("value", {}) | size
    return [*regions.values()]


def _regions_in_minimal(task: dict[str, Any]) -> list[Region] | None:
    lists = (value for value in task.values() if isinstance(value, list))
    regions = [entry for entries in lists for entry in entries if isinstance(entry, dict)]
    # A <Rectangle> is listed once alone, and once more with its <Labels>.
    named = [{key: value for key, value in r.items() if key != "labels"} for r in regions if "labels" in r]
    return [region for region in regions if region not in named] if regions or task.get("annotation_id") else None


def _find_image(data: dict[str, Any], locate: Locate) -> str:
    addresses = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    names = [name for name in addresses.values() if name.lower().endswith((*IMAGE_SUFFIXES, *UNREADABLE_SUFFIXES))]
    if "image" not in addresses and len({*names}) != 1:
        raise LabelError(f"must name one image in its data, and names {len(names)}")
    names = [addresses["image"] if "image" in addresses else names[0]]
    if uploaded := _UPLOADED.search(names[0]):  # An upload gains a prefix, and its spaces become underscores.
        names += [uploaded[1], uploaded[1].replace("_", " ")]
    paths = (locate(name, "") for name in names)
    return next(filter(os.path.exists, paths), None) or locate(names[0], "")


def _path_in(address: str) -> str:
    """Local storage gives `/data/local-files/?d=PATH`. The rest of a URL may hold a key, and is dropped."""
    if "?d=" in address:
        address = address.partition("?d=")[2]
    elif "://" in address:
        address = re.sub(r"^\w+://[^/]*|\?.*", "", address)
    return unquote(address).replace("\\", "/")


def _add_region(image: LabelledImage, region: Region, where: str, problems: list[Problem]) -> None:
    names = [clean_name(name) for key, value in region.items() if key.endswith("labels") for name in value]
    if {"rle", "sequence"} & region.keys():
        image.faults.append(f"brush masks and video tracks are not read: {where} has one")
    elif {"height", "radiusX", "points"} & region.keys():
        try:
            box = _box(region)
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            image.faults.append(f"a shape has a coordinate or an image size that is missing or not a number: {where}")
            return
        if not (names and all(names)):
            image.faults.append(f"a shape has no label: {where}")
        image.objects += [(name, box, False, False, math.nan) for name in names if name]
        image.stated_size = region.get("original_width"), region.get("original_height")
    elif "x" in region:
        problems.append(Problem(image.label_file, f"a keypoint has no area, so it is left out: {where}", "warning"))


def _box(region: Region) -> Box:
    """In fractions of the image."""
    if "points" in region:
        return bounds(*zip(*((float(x) / 100, float(y) / 100) for x, y in region["points"]), strict=True))
    degrees = float(region.get("rotation") or 0)
    # A turn is measured in pixels, so it needs the image's shape. Here the unit is the image's height.
    aspect = float(region["original_width"]) / float(region["original_height"]) if degrees else 1

    def scaled(across: str, down: str) -> complex:
        return complex(float(region[across]) * aspect, float(region[down])) / 100

    point = scaled("x", "y")
    if "radiusX" in region:
        radii = scaled("radiusX", "radiusY")
        left, top, right, bottom = ellipse_bounds(point.real, point.imag, radii.real, radii.imag, degrees)
    else:  # A rectangle turns clockwise about its top left corner.
        size, turn = scaled("width", "height"), 1j ** (degrees / 90)
        corners = [point + turn * offset for offset in (0, size.real, size.imag * 1j, size)]
        left, top, right, bottom = bounds([corner.real for corner in corners], [corner.imag for corner in corners])
    return left / aspect, top, right / aspect, bottom
