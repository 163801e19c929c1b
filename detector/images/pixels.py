"""Turns pixels of any depth, transparency and orientation into the upright 8-bit RGB that models take."""

from typing import NamedTuple

import cv2
import numpy as np

from detector.images.levels import Levels, PixelRange, image_range, measure_levels, sampled_rows

UPRIGHT = 1
# For each other EXIF orientation: whether to transpose, and then which axes to reverse.
TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}
WHITE, GREY = 255, 128
NEAR_WHITE, MAX_NEAR_WHITE_SHARE = 224, 0.1
STRIP_PIXELS = 1 << 18


class Raster(NamedTuple):
    """An image as its file has it."""

    colors: np.ndarray  # (H, W, C) of any number type, with one to three bands
    alpha: np.ndarray | None = None  # (H, W)
    no_data: float | None = None
    orientation: int = UPRIGHT


def as_raster(pixels: np.ndarray) -> Raster:
    """Takes grey, RGB or RGBA pixels."""
    pixels = np.atleast_3d(pixels)
    return Raster(pixels[..., :3], pixels[..., 3] if pixels.shape[2] == 4 else None)


def to_rgb(raster: Raster, pixel_range: PixelRange | None) -> np.ndarray:
    """Returns (H, W, 3) uint8. Other number types are scaled by `pixel_range`, or else by a range of their own."""
    colors = raster.colors
    if colors.dtype != np.uint8:
        colors = _to_8_bits(raster, pixel_range or image_range(levels_of(raster)))
    if (alpha := _used_alpha(raster)) is not None:
        colors = _on_background(colors, alpha)
    if colors.shape[2] == 2:
        colors = colors[..., [0, 1, 1]]
    colors = cv2.cvtColor(colors, cv2.COLOR_GRAY2RGB) if colors.shape[2] == 1 else np.ascontiguousarray(colors)
    return turn(colors, raster.orientation)


def levels_of(raster: Raster) -> Levels | None:
    rows = sampled_rows(*raster.colors.shape[:2])
    values = _as_floats(raster.colors[rows], raster.no_data)
    if (alpha := _used_alpha(raster)) is not None:
        values[alpha[rows] == 0] = np.nan
    return measure_levels(values)


def strips(image: np.ndarray) -> list[slice]:
    """A few rows at a time, so that a large image is never held as floats."""
    height = max(STRIP_PIXELS // image.shape[1], 1)
    return [slice(top, top + height) for top in range(0, len(image), height)]


def turn(image: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation."""
    transpose, axes = TURNS.get(orientation, (False, ()))
    image = cv2.transpose(image) if transpose else image
    for axis in axes:
        image = cv2.flip(image, axis)
    return image


@np.errstate(over="ignore")
def _as_floats(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """A copy, with NaN where there is no data."""
    floats = values.astype(np.result_type(values.dtype, np.float32))
    if no_data is not None:
        floats[floats == no_data] = np.nan
    return floats


@np.errstate(over="ignore")
def _to_8_bits(raster: Raster, pixel_range: PixelRange) -> np.ndarray:
    black, white = pixel_range
    scaled = np.empty(raster.colors.shape, np.uint8)
    for rows in strips(scaled):
        values = (_as_floats(raster.colors[rows], raster.no_data) - black) * (256 / (white - black))
        scaled[rows] = np.minimum(np.fmax(values, 0), 255)  # fmax makes NaN black.
    return scaled


def _used_alpha(raster: Raster) -> np.ndarray | None:
    """Some programs leave an unused alpha channel at 0."""
    return raster.alpha if raster.alpha is not None and raster.alpha.min() < raster.alpha.max() else None


def _on_background(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lays an image on white, as viewers do, or on grey if white would hide much of it."""
    near_white = alpha.sum(where=colors.min(axis=2) >= NEAR_WHITE, dtype=float)
    background = GREY if near_white > MAX_NEAR_WHITE_SHARE * alpha.sum(dtype=float) else WHITE
    opaque, blended = alpha.max(), np.empty(colors.shape, np.uint8)
    for rows in strips(colors):
        opacity = alpha[rows, :, None].astype(np.float32) / opaque
        blended[rows] = background + 0.5 + opacity * (colors[rows].astype(np.float32) - background)
    return blended
