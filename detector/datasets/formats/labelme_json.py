"""LabelMe's annotation files, one for each image."""

import math
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from detector.datasets.formats.coco_json import read_json
from detector.datasets.formats.interface import FilePerImage, Legend
from detector.datasets.labels import LabelError, LabelledImage, Problem, bounds
from detector.names import clean_name

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class LabelMeJson(FilePerImage):
    name, title, suffix = "labelme", "LabelMe's JSON", ".json"
    sign = r'\A\s*\{.*?"(shapes"\s*:\s*\[|imageData"\s*:)'
    rank = 1

    def read(self, images: list[LabelledImage], legend: Legend, problems: list[Problem]) -> list[LabelledImage]:
        for image in images:
            try:
                _add_shapes(image, read_json(Path(image.label_file)), problems)
            except LabelError as error:
                image.faults.append(str(error))
        return images

    def stated_image(self, file: str) -> str:
        with suppress(LabelError, AttributeError):  # `read` reports a broken file.
            return str(read_json(Path(file)).get("imagePath") or "").replace("\\", "/")
        return ""


def _add_shapes(image: LabelledImage, content: Any, problems: list[Problem]) -> None:
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        raise LabelError("this is not a LabelMe annotation: it has no list of 'shapes'")
    image.stated_size = content.get("imageWidth"), content.get("imageHeight")
    outlines: dict[tuple[str, str | int], list[tuple[float, float]]] = defaultdict(list)
    for number, shape in enumerate(content["shapes"], start=1):
        try:
            name, kind = clean_name(shape["label"]), shape.get("shape_type") or "polygon"
            if kind in _WITHOUT_AREA:
                cause = f"shape {number} has no area, so it is left out: a {kind} of '{name}'"
                problems.append(Problem(image.label_file, cause, "warning"))
            elif not name or shape["label"] is None:
                image.faults.append(f"shape {number} has no label")
            else:
                # The polygons of one group are the visible pieces of one object.
                is_piece = kind == "polygon" and shape.get("group_id") is not None
                points = _outline(kind, shape["points"])
                outlines[name, f"group {shape['group_id']}" if is_piece else number] += points
        except (KeyError, TypeError, ValueError):
            image.faults.append(f"shape {number} needs a label, and two or more points of two numbers")
    for (name, _), points in outlines.items():
        image.objects.append((name, bounds(*zip(*points, strict=True)), False, False, math.nan))


def _outline(kind: str, stated: Any) -> list[tuple[float, float]]:
    first, second, *rest = ((float(x), float(y)) for x, y in stated)
    if kind == "circle":  # Its centre, and a point on its edge.
        (x, y), radius = first, math.dist(first, second)
        return [(x - radius, y - radius), (x + radius, y + radius)]
    return [first, second, *rest]
