"""The two papers' colour distortions, as albumentations transforms."""

from typing import Any

import cv2
import numpy as np
from albumentations import ImageOnlyTransform

from detector.ranges import Fraction, NonNegative, Positive

_LEVELS = np.arange(256, dtype=np.float32)
_HUES = 180  # OpenCV's hue circle, in steps of two degrees


class SSDColor(ImageOnlyTransform):
    """SSD's distortion: changes brightness, contrast, saturation and hue, each with the probability `each_p`.

    The arguments are the largest changes: brightness in levels of 255, and contrast and saturation as fractions.
    """

    def __init__(
        self,
        brightness: NonNegative,
        contrast: Fraction,
        saturation: Fraction,
        hue_degrees: NonNegative,
        each_p: Fraction = 0.5,
        p: Fraction = 1.0,
    ) -> None:
        super().__init__(p=p)
        self.limits = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue_degrees}
        self.each_p = each_p

    def get_params(self) -> dict[str, float]:
        random = self.py_random
        return {
            name: random.uniform(-limit, limit) if random.random() < self.each_p else 0.0
            for name, limit in self.limits.items()
        }

    def apply(self, image: np.ndarray, *_: Any, **change: Any) -> np.ndarray:
        if change["brightness"] or change["contrast"]:
            levels = (_LEVELS + change["brightness"]).clip(0, 255) * (1 + change["contrast"])
            image = cv2.LUT(image, _to_bytes(levels))
        if change["hue"] or change["saturation"]:
            image = _change_hsv(image, change["hue"], 1 + change["saturation"], 1)
        return image


class DarknetColor(ImageOnlyTransform):
    """Darknet's distortion of hue, saturation and exposure.

    Hue turns by up to `hue` of the colour circle. The other two are multiplied or divided by up to their factors.
    """

    def __init__(self, hue: Fraction, saturation: Positive, exposure: Positive, p: Fraction = 1.0) -> None:
        super().__init__(p=p)
        self.hue, self.saturation, self.exposure = hue, saturation, exposure

    def get_params(self) -> dict[str, float]:
        random = self.py_random
        return {
            "hue": 360 * random.uniform(-self.hue, self.hue),
            "saturation": random.uniform(1, self.saturation) ** random.choice([-1, 1]),
            "exposure": random.uniform(1, self.exposure) ** random.choice([-1, 1]),
        }

    def apply(self, image: np.ndarray, *_: Any, **change: Any) -> np.ndarray:
        return _change_hsv(image, change["hue"], change["saturation"], change["exposure"])


def _change_hsv(image: np.ndarray, hue_degrees: float, saturation: float, value: float) -> np.ndarray:
    table = np.empty((256, 1, 3), np.uint8)
    table[:, 0, 0] = (_LEVELS + round(hue_degrees * _HUES / 360)) % _HUES
    table[:, 0, 1] = _to_bytes(_LEVELS * saturation)
    table[:, 0, 2] = _to_bytes(_LEVELS * value)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    return cv2.cvtColor(cv2.LUT(hsv, table, dst=hsv), cv2.COLOR_HSV2RGB, dst=hsv)


def _to_bytes(levels: np.ndarray) -> np.ndarray:
    return np.minimum(levels + 0.5, 255).astype(np.uint8)
