"""Pascal VOC's annotation files, whose corners count from 1 and include the last pixel."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter

from lxml import etree
from lxml.builder import E
from lxml.etree import _Element as Element

from detector.datasets.formats.interface import FilePerImage, ImageToWrite, Legend, Writable
from detector.datasets.labels import MAX_LABEL_BYTES, LabelError, LabelledImage, Problem, read_bytes, rotated_bounds
from detector.names import clean_name
from detector.runtime.parallel import map_files

# lxml reads every declared encoding, which the standard library does not, and limits nesting by itself.
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
_IN_ORDER = itemgetter("xmin", "ymin", "xmax", "ymax")
_ROTATION = "attribute[name='rotation']/value"
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocXml(FilePerImage, Writable):
    name, title, suffix = "voc", "Pascal VOC XML", ".xml"
    sign = r"<annotation[\s>]"
    image_folder = "JPEGImages"

    def read(self, images: list[LabelledImage], legend: Legend, problems: list[Problem]) -> list[LabelledImage]:
        return list(map_files(read_voc_xml, images))

    def write(self, images: Sequence[ImageToWrite], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
        for image in images:
            yield f"Annotations/{image.file.stem}.xml", as_voc_xml(image, classes)
        yield "ImageSets/Main/train.txt", "".join(f"{image.file.stem}\n" for image in images)
        # Without it CVAT's importer knows only VOC's twenty classes. Its labelmap.txt cannot hold a name with a colon.
        yield "dataset_meta.json", json.dumps({"labels": [*classes]})


def as_voc_xml(image: ImageToWrite, classes: Sequence[str]) -> str:
    width, height = map(str, image.size)
    root = E.annotation(E.filename(image.file.name), E.size(E.width(width), E.height(height), E.depth("3")))
    for label, (left, top, right, bottom) in zip(image.labels, image.boxes, strict=True):
        corners = {"xmin": left + 1, "ymin": top + 1, "xmax": max(right, left + 1), "ymax": max(bottom, top + 1)}
        box = E.bndbox(*(E(key, f"{value:.2f}") for key, value in corners.items()))
        root.append(E.object(E.name(classes[label]), E.truncated("0"), E.difficult("0"), box))
    return etree.tostring(root, encoding="unicode", pretty_print=True)


def read_voc_xml(image: LabelledImage) -> LabelledImage:
    try:
        _read_objects(parse_xml(image.label_file), image)
    except LabelError as error:
        image.faults.append(str(error))
    return image


def _read_objects(root: Element, image: LabelledImage) -> None:
    if root.tag != "annotation":
        raise LabelError(f"this is not a VOC annotation: its root is <{root.tag}>, not <annotation>")
    with suppress(ValueError):
        image.stated_size = float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    for number, element in enumerate(root.iterchildren("object"), start=1):
        # The object's own fields, never those of its <part>s. One pass is several times as fast as a `find` for each.
        fields = {child.tag: child for child in element}
        name, difficult = ((fields[tag].text or "").strip() if tag in fields else "" for tag in ("name", "difficult"))
        if not name or "bndbox" not in fields:
            raise LabelError(f"object {number} has no {'<bndbox>' if name else '<name>'}")
        corners = {child.tag: child.text for child in fields["bndbox"]}
        # CVAT writes a turned box as the upright one and an angle.
        rotation = fields["attributes"].findtext(_ROTATION) if "attributes" in fields else None
        try:
            xmin, ymin, xmax, ymax, degrees = map(float, (*_IN_ORDER(corners), rotation or 0))
        except KeyError as error:
            raise LabelError(f"object {number} has no <{error.args[0]}>") from None
        except (TypeError, ValueError) as error:
            raise LabelError(f"object {number} has a corner or a rotation that is not a number: {error}") from None
        if xmin > xmax or ymin > ymax:
            raise LabelError(f"object {number} is inverted: '{name}', {xmin:g}, {ymin:g} to {xmax:g}, {ymax:g}")
        if difficult.lower() not in FLAGS:
            raise LabelError(f"object {number} has <difficult> '{difficult}', which is neither 0 nor 1")
        box = rotated_bounds((xmin - 1, ymin - 1, xmax, ymax), degrees)
        image.objects.append((clean_name(name), box, FLAGS[difficult.lower()], False, math.nan))


def parse_xml(path: str, limit: int = MAX_LABEL_BYTES) -> Element:
    try:
        root = etree.fromstring(read_bytes(path, limit), _PARSER)
    except etree.XMLSyntaxError as error:
        raise LabelError(f"the XML is broken ({error.msg})") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise LabelError("the XML declares entities, which are never expanded")
    return root
