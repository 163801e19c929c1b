"""CVAT's own annotation file, for images or for the frames of a video."""

import math
from collections import defaultdict

from lxml.etree import _Element as Element

from detector.datasets.formats.interface import FilePerSet, Locate
from detector.datasets.formats.voc_xml import parse_xml
from detector.datasets.labels import (
    Box,
    LabelledImage,
    Problem,
    Split,
    bounds,
    ellipse_bounds,
    real_classes,
    rotated_bounds,
)
from detector.names import clean_name

MAX_XML_BYTES = 512 << 20
_WITHOUT_AREA = ("tag", "points", "skeleton", "polyline")


class CvatXml(FilePerSet):
    name, title, suffix = "cvat", "CVAT's XML", ".xml"
    sign = r"<annotations[\s>].*<(image|track|meta)[\s>]"
    rank = 1

    def read(self, file: str, locate: Locate, problems: list[Problem]) -> tuple[list[Split], list[str]]:
        root = parse_xml(file, MAX_XML_BYTES)
        labels = [label for label in root.iterfind("meta//labels/label") if label.findtext("type") not in _WITHOUT_AREA]
        names = (clean_name(label.findtext("name", "")) for label in labels)
        return _subsets(root, file, locate, problems), real_classes(names)


def _subsets(root: Element, file: str, locate: Locate, problems: list[Problem]) -> list[Split]:
    subsets: dict[str, list[LabelledImage]] = defaultdict(list)

    def new_image(subset: str, name: str, size: tuple[object, object]) -> LabelledImage:
        base = name.rpartition("/")[2]
        subsets[subset].append(LabelledImage(base.rpartition(".")[0] or base, locate(name, subset), file, size))
        return subsets[subset][-1]

    for element in root.iterchildren("image"):
        name = element.get("name", "").replace("\\", "/")
        image = new_image(element.get("subset", ""), name, (element.get("width"), element.get("height")))
        for shape in element.iterchildren("*"):
            _add_shape(image, shape, shape.get("label", ""), problems)

    tracks = list(root.iterchildren("track"))
    if len({track.get("task_id") for track in tracks}) > 1:
        problems.append(Problem(file, "it holds the tracks of several videos; export it as 'CVAT for images'"))
    video_size = root.findtext("meta//original_size/width"), root.findtext("meta//original_size/height")
    frames: dict[str, LabelledImage] = {}
    for track in tracks:
        for shape in track.iterchildren("*"):
            name = f"frame_{shape.get('frame', '').zfill(6)}"
            if name not in frames:
                frames[name] = new_image(track.get("subset", ""), name, video_size)
            if shape.get("outside") != "1":
                _add_shape(frames[name], shape, track.get("label", ""), problems)
    return [Split(name, images) for name, images in subsets.items()]


def _add_shape(image: LabelledImage, shape: Element, label: str, problems: list[Problem]) -> None:
    line = f"line {shape.sourceline}"
    try:
        if (box := _box(shape)) is None:
            cause = f"a shape has no area, so it is left out: the <{shape.tag}> on {line}"
            problems.append(Problem(image.label_file, cause, "warning"))
        elif name := clean_name(label):
            image.objects.append((name, box, False, False, math.nan))
        else:
            image.faults.append(f"a shape has no label: {line}")
    except ValueError:
        image.faults.append(f"a shape has a coordinate that is missing or not a number: {line}")


def _box(shape: Element) -> Box | None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.get(key, "")) for key in keys]

    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated_bounds((x1, y1, x2, y2), degrees)
    if shape.tag == "polygon":
        points = [[*map(float, point.split(","))] for point in shape.get("points", "").split(";")]
        xs, ys = zip(*points, strict=True)
        return bounds(xs, ys)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse_bounds(x, y, radius_x, radius_y, degrees)
    return None
