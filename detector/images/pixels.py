"""Turns pixels of any depth, transparency and orientation into the upright 8-bit RGB that models take."""

import cv2
import numpy as np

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
# Files do not say which part of their range they use: fractions, or 8, 10, 12, 14 or 16 bits.
FULL_SCALES = (1, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16)
MIN_CONTRAST = 1 / 8  # Of the full scale. Thermal and depth images often span less.
WHITE, GREY = 255, 128
NEAR_WHITE, MAX_NEAR_WHITE_SHARE = 224, 0.1


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Converts grey, RGB or RGBA pixels of any number type to (H, W, 3) uint8, keeping the contents visible."""
    pixels = np.atleast_3d(pixels)
    colors = pixels[..., :3] if pixels.dtype == np.uint8 else _to_8_bits(pixels[..., :3])
    if pixels.shape[2] == 4:
        colors = _on_background(colors, pixels[..., 3])
    return cv2.cvtColor(colors, cv2.COLOR_GRAY2RGB) if colors.shape[2] == 1 else np.ascontiguousarray(colors)


def turn(image: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation."""
    transpose, axes = TURNS.get(orientation, (False, ()))
    image = cv2.transpose(image) if transpose else image
    for axis in axes:
        image = cv2.flip(image, axis)
    return image


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Divides by the smallest usual full scale that holds the values. Where none suits, their own range is used."""
    values = values.astype(np.float64)
    finite = np.isfinite(values)
    low, high = values.min(where=finite, initial=np.inf), values.max(where=finite, initial=-np.inf)
    black, white = 0, next((scale for scale in FULL_SCALES if high <= scale), FULL_SCALES[-1])
    if low < high and (low < 0 or high > white or high - low < MIN_CONTRAST * white):
        black, white = low, high
    return np.nan_to_num((values - black) * (256 / (white - black))).clip(0, 255).astype(np.uint8)


def _on_background(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lays an image on white, as viewers do, or on grey if white would hide much of it."""
    opaque = alpha.max()
    if alpha.min() == opaque:  # Some programs leave an unused alpha channel at 0.
        return colors
    opacity = alpha.astype(np.float32) / opaque
    near_white = np.average(colors.min(axis=2) >= NEAR_WHITE, weights=opacity)
    background = GREY if near_white > MAX_NEAR_WHITE_SHARE else WHITE
    return (background + 0.5 + opacity[..., None] * (colors.astype(np.float32) - background)).astype(np.uint8)
