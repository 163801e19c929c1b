"""How an image becomes a network's input. It belongs to the model, and is stored with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from detector.ranges import PositiveInt

Color = tuple[float, float, float]
Resize = Literal["stretch", "letterbox"]
Size = PositiveInt | tuple[PositiveInt, PositiveInt]  # The side of a square, or a width and a height.
LETTERBOX_GREY = 128


def width_height(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


@dataclass(frozen=True)
class Preprocessing:
    """An image is resized to `size`, and then normalised as (pixel - mean) / std on RGB values from 0 to 255."""

    size: Size
    resize: Resize
    mean: Color = (0, 0, 0)
    std: Color = (1, 1, 1)

    @property
    def wh(self) -> tuple[int, int]:
        return width_height(self.size)

    def placement(self, image_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the top left corners and the sizes, in the input, of images of width and height (..., 2)."""
        size = np.array(self.wh)
        inner = np.broadcast_to(size, image_sizes.shape)
        if self.resize == "letterbox":
            # Each side is as long as it would be if the other side filled the input, where that fits.
            inner = (image_sizes * size[::-1] // image_sizes[..., ::-1]).clip(1, size)
        return (size - inner) // 2, inner

    def scale(self, image_sizes: np.ndarray) -> np.ndarray:
        """Returns (..., 2): the factors by which the widths and heights of these images are resized."""
        return self.placement(image_sizes)[1] / image_sizes

    def prepare(self, image: np.ndarray) -> np.ndarray:
        """Resizes a uint8 image (H, W, 3) to the input's height and width."""
        (left, top), (width, height) = self.placement(np.array(image.shape[1::-1]))
        canvas = np.full((*self.wh[::-1], 3), LETTERBOX_GREY, np.uint8)
        # The exact variant gives the same pixels on every processor, and so can be repeated in an exported model.
        inner = canvas[top : top + height, left : left + width]
        cv2.resize(image, (width, height), dst=inner, interpolation=cv2.INTER_LINEAR_EXACT)
        return canvas

    def to_pixels(self, boxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """Converts boxes (N, 4) from fractions of the input to pixels of each one's own image, and clips them to it."""
        corner, inner = self.placement(image_sizes)
        fractions = (boxes.reshape(-1, 2, 2) * self.wh - corner[:, None]) / inner[:, None]
        return (fractions.clip(0, 1) * image_sizes[:, None]).reshape(-1, 4)
