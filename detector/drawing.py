"""Boxes on images."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detector.runtime.console import one_line

GOLDEN_RATIO = 0.618033988749895  # Steps of this around the hue circle keep neighbouring classes apart.
MIN_LEGIBLE_SIDE = 320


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

    It is scaled to `longest_side` if that is given; otherwise only an image too small for text is enlarged.
    """
    longest = max(image.shape[:2])
    scale = (longest_side or max(longest, MIN_LEGIBLE_SIDE)) / longest
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    canvas = Image.fromarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR))
    pen = ImageDraw.Draw(canvas)
    font = _font(max(11, max(size) // 50))
    line_width = max(2, max(size) // 400)
    last_first = range(len(boxes) - 1, -1, -1)
    for number in last_first:
        pen.rectangle((boxes[number] * scale).tolist(), outline=class_color(labels[number]), width=line_width)
    for number in last_first:
        text = one_line(classes[labels[number]]) + ("" if scores is None else f" {scores[number]:.2f}")
        width, height = font.getlength(text) + 4, font.size * 1.25
        left = max(min(boxes[number, 0] * scale, canvas.width - width), 0)
        top = max(boxes[number, 1] * scale - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=class_color(labels[number]))
        pen.text((left + 2, top), text, fill="black", font=font)
    return np.asarray(canvas)


def tile(images: Sequence[np.ndarray], columns: int = 4, gap: int = 4) -> np.ndarray:
    """Images of any sizes on one white sheet."""
    height, width = (max(image.shape[axis] for image in images) + gap for axis in (0, 1))
    columns = min(columns, len(images))
    sheet = np.full((math.ceil(len(images) / columns) * height - gap, columns * width - gap, 3), 255, np.uint8)
    for number, image in enumerate(images):
        top, left = number // columns * height, number % columns * width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet


def save_image(image: np.ndarray, path: Path) -> None:
    Image.fromarray(image).save(path, quality=90)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which covers many scripts, from matplotlib's files without the wait of importing it."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
