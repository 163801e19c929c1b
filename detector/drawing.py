"""Boxes on images."""

import colorsys
import io
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detector.boxes import area, intersection, sizes
from detector.text import one_line

GOLDEN_RATIO = 0.618033988749895  # Steps of this around the hue circle keep neighbouring classes apart.
MIN_LEGIBLE_SIDE = 320
SMALL_BOX_LINES = 12  # A box is small if its short side is no longer than this many line widths.
MAX_HIDDEN = 0.15  # The fraction of any box that one caption may cover.
MAX_CAPTIONS, CAPTION_OPACITY = 100, 200


def class_color(label: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(label * GOLDEN_RATIO % 1, 0.65, 1.0))


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str] | Mapping[int, str],
    scores: np.ndarray | None = None,
    longest_side: int | None = None,
) -> np.ndarray:
    """A copy of an RGB image with named xyxy pixel boxes, the first on top.

    Captions that would hide other boxes are left out, and a class that is left with none is named in a legend.
    It is scaled to `longest_side` if that is given; otherwise only an image too small for text is enlarged.
    """
    longest = max(image.shape[:2])
    scale = (longest_side or max(longest, MIN_LEGIBLE_SIDE)) / longest
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    canvas = Image.fromarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))
    pen, font = ImageDraw.Draw(canvas, "RGBA"), _font(max(11, max(size) // 60))
    boxes, thick = np.asarray(boxes, float) * scale, max(2, max(size) // 400)
    for box, label in zip(boxes[::-1], labels[::-1], strict=True):
        # The line lies outside the box, and is thinner for a small one, so that it hides nothing of the object.
        width = thick if sizes(box).min() > SMALL_BOX_LINES * thick else thick // 2
        pen.rectangle((box + width * np.array([-1, -1, 1, 1])).tolist(), outline=class_color(label), width=width)

    names = {label: one_line(classes[label]) for label in labels.tolist()}
    unnamed, height = dict(names), font.size * 1.25
    obstacles, may_hide = boxes, MAX_HIDDEN * area(boxes)
    for number, label in enumerate(labels[:MAX_CAPTIONS].tolist()):
        text = names[label] + ("" if scores is None else f" {scores[number]:.2f}")
        for place in _places_beside(boxes[number], font.getlength(text) + 4, height, size):
            if (intersection(place, obstacles) <= may_hide).all():
                _write(pen, font, place.tolist(), text, label)
                obstacles, may_hide = np.vstack([obstacles, place]), np.append(may_hide, 0)  # No text may be hidden.
                unnamed.pop(label, None)
                break

    left, top = 0.0, size[1] - height  # The legend runs along the bottom edge.
    for label, name in unnamed.items():
        length = font.getlength(name) + 4
        if left and left + length > size[0]:
            left, top = 0, top - height
        _write(pen, font, [left, top, left + length, top + height], name, label)
        left += length + 2
    return np.asarray(canvas)


def _places_beside(box: np.ndarray, width: float, height: float, size: list[int]) -> list[np.ndarray]:
    """Where a caption may go in an image of this size: above the box, below it, or inside it."""
    left, tops = max(min(box[0], size[0] - width), 0), (box[1] - height - 1, box[3] + 2, max(box[1], 0))
    return [np.array([left, top, left + width, top + height]) for top in tops if 0 <= top <= size[1] - height]


def _write(pen: ImageDraw.ImageDraw, font: ImageFont.FreeTypeFont, place: list[float], text: str, label: int) -> None:
    pen.rectangle(place, fill=(*class_color(label), CAPTION_OPACITY))
    pen.text((place[0] + 2, place[1]), text, fill="black", font=font)


def titled(image: np.ndarray, title: str) -> np.ndarray:
    """The image under a white strip with this text."""
    strip = Image.new("RGB", (image.shape[1], 20), "white")
    ImageDraw.Draw(strip).text((2, 3), one_line(title), fill="black", font=_font(13))
    return np.vstack([np.asarray(strip), image])


def tile(images: Sequence[np.ndarray], columns: int = 4, gap: int = 4) -> np.ndarray:
    """Images of any sizes on one white sheet."""
    height, width = (max(image.shape[axis] for image in images) + gap for axis in (0, 1))
    columns = min(columns, len(images))
    sheet = np.full((math.ceil(len(images) / columns) * height - gap, columns * width - gap, 3), 255, np.uint8)
    for number, image in enumerate(images):
        top, left = number // columns * height, number % columns * width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet


def as_jpeg(image: np.ndarray, quality: int = 90) -> bytes:
    """In memory, because Pillow does not notice when a full disk cuts its last write short."""
    Image.fromarray(image).save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which covers many scripts, from matplotlib's files without the wait of importing it."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
