"""How an image becomes a network's input. It belongs to the model, and is stored with it."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from detector.ranges import PositiveInt

Color = tuple[float, float, float]
Resize = Literal["stretch", "letterbox"]
LETTERBOX_GREY = 128


@dataclass(frozen=True)
class Preprocessing:
    """An image is resized to a square, and then normalised as (pixel - mean) / std on RGB values from 0 to 255."""

    size: PositiveInt
    resize: Resize
    mean: Color
    std: Color

    def placement(self, image_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the top left corners and the sizes, in the input, of images of width and height (..., 2)."""
        if self.resize == "stretch":
            inner = np.full_like(image_sizes, self.size)
        else:
            inner = (image_sizes * self.size // image_sizes.max(axis=-1, keepdims=True)).clip(min=1)
        return (self.size - inner) // 2, inner

    def fit(self, image: np.ndarray) -> np.ndarray:
        """Resizes a uint8 image (H, W, 3) to the input's (size, size, 3)."""
        (left, top), (width, height) = self.placement(np.array(image.shape[1::-1]))
        canvas = np.full((self.size, self.size, 3), LETTERBOX_GREY, np.uint8)
        cv2.resize(image, (width, height), dst=canvas[top : top + height, left : left + width])
        return canvas

    def to_fractions(self, box_sizes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """Converts widths and heights (N, 2) from pixels of each box's own image to fractions of the input."""
        return box_sizes / image_sizes * self.placement(image_sizes)[1] / self.size

    def to_pixels(self, boxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """Converts boxes (N, 4) from fractions of the input to pixels of each one's own image, and clips them to it."""
        corner, inner = self.placement(image_sizes)
        fractions = (boxes.reshape(-1, 2, 2) * self.size - corner[:, None]) / inner[:, None]
        return (fractions.clip(0, 1) * image_sizes[:, None]).reshape(-1, 4)
