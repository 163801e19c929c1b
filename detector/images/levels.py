"""Chooses the values that become black and white, for images of more than 8 bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PixelRange = tuple[float, float]

# Files do not say which part of their range they use: fractions, or 8, 10, 12, 14 or 16 bits.
FULL_SCALES = (1, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16)
# How much of a full scale an image, or a whole data set, must span to be given it. Thermal images often span less.
IMAGE_FILL, DATA_SET_FILL = 1 / 8, 1 / 2
# What sensors and programs write where they have no value. If one of these is real, so are the values next to it.
BLANKS = (0, 4095, 16383, 32767, 65535, 9999, -999, -9999, -32767, -32768)
MAX_MAGNITUDE = 2**31 - 1
MAX_SAMPLED_PIXELS = 1 << 21
MAX_DRAWING_LEVELS = 16
MIN_SIDE = 8  # In a smaller image no pixel can be told to be faulty.
# These are multiples of the span of the other values.
LONE_PIXEL_REACH = 1 / 8
MARKER_GAP = 50
ODD_IMAGE_GAP, RARE_VALUE_REACH = 2, 8
HEADROOM = 1 / 16  # For images outside the sample, and to keep whatever is clipped distinct from the rest.


class Levels(NamedTuple):
    """The values that an image's scene has, without those of faulty and empty pixels."""

    low: float
    median: float
    high: float


def sampled_rows(height: int, width: int) -> np.ndarray:
    """(2, N): pairs of neighbouring rows, which are all of them unless the image is large."""
    upper = np.arange(0, max(height - 1, 1), -(-height * width // MAX_SAMPLED_PIXELS))
    return np.stack([upper, np.minimum(upper + 1, height - 1)])


def measure_levels(rows: np.ndarray) -> Levels | None:
    """Takes the (2, N, W, C) floats of `sampled_rows`, with NaN for no data. Returns None if that is all they are."""
    rows = np.where(abs(rows) < MAX_MAGNITUDE, rows, np.nan)
    if np.isnan(rows).all():
        return None
    scene = _without_markers(_without_blanks(rows))
    low, high = _lowest(scene), _highest(scene)
    if min(rows.shape[1:3]) >= MIN_SIDE:
        # An object covers 2 x 2 pixels, however rare it is. A hot or dead pixel, row or column does not.
        brightest, darkest = scene.max(axis=0), scene.min(axis=0)
        solid_low = _lowest(np.maximum(brightest[:, 1:], brightest[:, :-1]))
        solid_high = _highest(np.minimum(darkest[:, 1:], darkest[:, :-1]))
        if (reach := LONE_PIXEL_REACH * (solid_high - solid_low)) > 0:
            ceiling = min(solid_high + reach, _full_scale(solid_high))
            low, high = _lowest(scene[scene >= solid_low - reach]), _highest(scene[scene <= ceiling])
    return Levels(low, float(np.median(scene[~np.isnan(scene)])), high)


def image_range(levels: Levels | None) -> PixelRange:
    if levels is None:
        return 0.0, 1.0
    return _filled_scale(levels.low, levels.high, IMAGE_FILL) or (levels.low, levels.high)


def data_set_range(images: Sequence[Levels]) -> PixelRange:
    """Covers the extremes of all the images but odd ones, unless that would leave the usual image no contrast."""
    lows, medians, highs = np.array([image for image in images if image.low < image.high] or images).T
    usual_low, usual_high = np.quantile(lows, 0.25, method="nearest"), np.quantile(highs, 0.75, method="nearest")
    span = usual_high - usual_low
    belongs = (medians >= usual_low - ODD_IMAGE_GAP * span) & (medians <= usual_high + ODD_IMAGE_GAP * span)
    low = float(max(lows[belongs].min(), usual_low - RARE_VALUE_REACH * span))
    high = float(min(highs[belongs].max(), usual_high + RARE_VALUE_REACH * span))
    headroom = HEADROOM * (high - low)
    return _filled_scale(low, high, DATA_SET_FILL) or (low - headroom, high + headroom)


def _filled_scale(low: float, high: float, fill: float) -> PixelRange | None:
    """The smallest usual full scale that holds the values, if they span enough of it or cannot be stretched."""
    scale = _full_scale(high)
    if low == high or (low >= 0 and high - low >= fill * scale):
        return 0.0, float(min(scale, FULL_SCALES[-1]))
    return None


def _full_scale(high: float) -> float:
    return next((scale for scale in FULL_SCALES if high <= scale), np.inf)


def _without_blanks(values: np.ndarray) -> np.ndarray:
    """They are kept in a mask or a drawing, where they are the ground or the only ink."""
    is_blank = np.isin(values, BLANKS)
    if not is_blank.any():
        return values
    _, counts = np.unique(values[~is_blank & ~np.isnan(values)], return_counts=True)
    is_drawing = len(counts) < 2 or (len(counts) <= MAX_DRAWING_LEVELS and is_blank.sum() >= counts.max())
    return values if is_drawing else np.where(is_blank, np.nan, values)


def _without_markers(values: np.ndarray) -> np.ndarray:
    """Any other value may mark empty pixels too. It is then a single one, far from all the rest."""
    lowest = _lowest(values)
    rest = np.where(values > lowest, values, np.nan)
    gap = _lowest(rest) - lowest
    if 0 < _span(rest) < gap / (1 if lowest < 0 <= _lowest(rest) else MARKER_GAP):
        values = rest
    highest = _highest(values)
    rest = np.where(values < highest, values, np.nan)
    return rest if 0 < _span(rest) < (highest - _highest(rest)) / MARKER_GAP else values


def _lowest(values: np.ndarray) -> float:
    """Passes over NaN, as `np.nanmin` does, but does not warn if there is nothing else."""
    return float(np.fmin.reduce(values, axis=None))


def _highest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values, axis=None))


def _span(values: np.ndarray) -> float:
    return _highest(values) - _lowest(values)
