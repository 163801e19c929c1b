"""What the columns of a table of boxes mean, going by their names."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from detector.datasets.labels import LabelError

Form = Literal["xyxy", "xywh", "cxcywh"]
FORMS: tuple[Form, ...] = ("xyxy", "xywh", "cxcywh")

# Names are compared in lower case, with only their letters and digits. An earlier group wins over a later one.
_IMAGE = (
    "filename imagefilename imagefile imagename imgname fname",
    "filepath imagepath imgpath path",
    "file image img",
    "imageid imgid",
    "frame",
    "id",
)
_CLASS = (
    "classname labelname categoryname",
    "class classes label labels category",
    "name",
    "classid labelid categoryid",
)
_OPTIONAL = {
    "image": _IMAGE,
    "class": _CLASS,
    "split": ("split subset", "set"),
    "width": ("imagewidth imgwidth imagew imgw", "width"),
    "height": ("imageheight imgheight imageh imgh", "height"),
    "difficult": ("difficult",),
    "crowd": ("iscrowd isgroupof",),
}
_TOP_LEFT = ("xmin ymin", "minx miny", "left top", "xtl ytl")
_BOTTOM_RIGHT = ("xmax ymax", "maxx maxy", "right bottom", "xbr ybr")
_CENTRE = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey")
_SIZE = ("bboxwidth bboxheight", "boxwidth boxheight", "bboxw bboxh", "boxw boxh", "w h", "width height")
_POINT = ("x y", "bboxx bboxy", "boxx boxy")
_CORNERS = (*map(" ".join, zip(_TOP_LEFT, _BOTTOM_RIGHT, strict=True)), "x1 y1 x2 y2", "x0 y0 x1 y1")
# The columns that can hold a box, with the forms that their names allow. The first that a table has is used.
_BOXES: dict[str, tuple[Form, ...]] = {
    **{f"{p}{names.replace(' ', f' {p}')}": ("xyxy",) for names in _CORNERS for p in ("", "bbox")},
    **{f"{point} {size}": ("xywh",) for point in (*_TOP_LEFT, "x1 y1") for size in _SIZE},
    **{f"{point} {size}": ("cxcywh",) for point in _CENTRE for size in _SIZE},
    **{f"{word}{form}": (form,) for word in ("bbox", "box") for form in FORMS},
    **{f"{point} {size}": ("xywh", "cxcywh") for point in _POINT for size in _SIZE},
    **dict.fromkeys(("bbox", "box", "boundingbox"), FORMS),
}


class Columns(NamedTuple):
    box: list[int]  # Four columns, or one that holds four numbers.
    forms: tuple[Form, ...]  # What the box's numbers may mean.
    others: dict[str, int]  # By their keys in `_OPTIONAL`.


def names_a_box(header: Sequence[str]) -> bool:
    """A row that names only part of a box counts too, so that `columns_of` can say what it lacks."""
    keys = [*map(_key, header)]
    return bool(_box_names(keys)) or ("xmin" in keys and len(keys) > 1)


def columns_of(header: Sequence[str]) -> Columns:
    keys, listed = [*map(_key, header)], ", ".join(header)

    def only(names: Sequence[str], purpose: str) -> int:
        first, *rivals = (number for number, key in enumerate(keys) if key in names)
        if rivals:
            both = f"'{header[first]}' and '{header[rivals[0]]}'"
            raise LabelError(f"two columns could hold the {purpose}: {both}. Rename or remove one")
        return first

    if not (names := _box_names(keys)):
        raise LabelError(f"the columns do not make a box, as xmin, ymin, xmax and ymax would: they are {listed}")
    box, others = [only([name], "box") for name in names.split()], {}
    for purpose, groups in _OPTIONAL.items():
        present = ([name for name in group.split() if name in keys and name not in names.split()] for group in groups)
        if found := next(filter(None, present), None):
            others[purpose] = only(found, purpose)
    if "image" not in others:
        raise LabelError(f"no column names the image, as `filename` would: the columns are {listed}")
    return Columns(box, _BOXES[names], others)


def _box_names(keys: list[str]) -> str | None:
    present = {*keys}
    return next((names for names in _BOXES if present.issuperset(names.split())), None)


def _key(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
