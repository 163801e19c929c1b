"""Pascal VOC's annotation files."""

import math
from operator import itemgetter

from lxml import etree
from lxml.etree import _Element as Element

from detector.datasets.labels import MAX_LABEL_BYTES, LabelError, LabelledImage, clean_name, read_bytes, rotated_bounds

# lxml reads every declared encoding, which the standard library does not, and limits nesting by itself.
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
_IN_ORDER = itemgetter("xmin", "ymin", "xmax", "ymax")
_ROTATION = "attribute[name='rotation']/value"
FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc_xml(label_file: str, image_id: str, image_path: str, rotate: bool = True) -> LabelledImage:
    """With `rotate`, a box that states a rotation gives its bounds."""
    image = LabelledImage(image_id, image_path, label_file)
    try:
        _read_objects(parse_xml(label_file), image, rotate)
    except LabelError as error:
        image.faults.append(str(error))
    return image


def _read_objects(root: Element, image: LabelledImage, rotate: bool) -> None:
    if root.tag != "annotation":
        raise LabelError(f"this is not a VOC annotation: its root is <{root.tag}>, not <annotation>")
    image.stated_size = _stated_size(root)
    for number, element in enumerate(root.iterchildren("object"), start=1):
        # The object's own fields, never those of its <part>s. One pass is several times as fast as a `find` for each.
        fields = {child.tag: child for child in element}
        name = clean_name(_text(fields, "name"))
        if not name or "bndbox" not in fields:
            raise LabelError(f"object {number} has no {'<bndbox>' if name else '<name>'}")
        corners = {child.tag: child.text for child in fields["bndbox"]}
        try:
            xmin, ymin, xmax, ymax = map(float, _IN_ORDER(corners))
        except KeyError as error:
            raise LabelError(f"object {number} has no <{error.args[0]}>") from None
        except (TypeError, ValueError):
            raise LabelError(f"object {number} has a corner that is not a number: {_IN_ORDER(corners)}") from None
        if xmin > xmax or ymin > ymax:
            raise LabelError(f"object {number} is inverted: '{name}', {xmin:g}, {ymin:g} to {xmax:g}, {ymax:g}")
        difficult = _text(fields, "difficult")
        if difficult.lower() not in FLAGS:
            raise LabelError(f"object {number} has <difficult> '{difficult}', which is neither 0 nor 1")
        # VOC's corners count from 1 and include the last pixel.
        box = xmin - 1, ymin - 1, xmax, ymax
        # CVAT writes a turned box as the upright one and an angle.
        if rotate and "attributes" in fields and (rotation := fields["attributes"].findtext(_ROTATION)):
            try:
                box = rotated_bounds(box, float(rotation))
            except ValueError:
                raise LabelError(f"object {number} has a rotation that is not a number: '{rotation}'") from None
        image.objects.append((name, box, FLAGS[difficult.lower()], False, math.nan))


def parse_xml(path: str, limit: int = MAX_LABEL_BYTES) -> Element:
    try:
        root = etree.fromstring(read_bytes(path, limit), _PARSER)
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in error.msg:
            raise LabelError("the XML is nested deeper than the limit of 256") from None
        raise LabelError(f"the XML is broken ({error.msg})") from None
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise LabelError("the XML declares entities, which are never expanded")
    return root


def _text(fields: dict[str, Element], tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _stated_size(root: Element) -> tuple[float, float] | None:
    try:
        return float(root.findtext("size/width", "")), float(root.findtext("size/height", ""))
    except ValueError:
        return None
