"""How an image becomes a network's input. It belongs to the model, and is stored with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from detector.ranges import PositiveInt

Color = tuple[float, float, float]
Resize = Literal["stretch", "letterbox", "fit"]
Size = PositiveInt | tuple[PositiveInt, PositiveInt]  # The side of a square, or a width and a height.
LETTERBOX_GREY = 128
SIZE_STEP = 32  # The backbones' strides divide it, so input sizes are its multiples.
WINDOW_FILL = 0.8  # An object that is longer than this share of a window is seldom seen whole in one.


def width_height(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def average_blocks(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Shrinks an image towards a width and a height, until bilinear resizing to those would skip no pixel.

    The factor is a power of two, because JPEG's decoder averages such blocks for training at no cost.
    """
    height, width = image.shape[:2]
    side = 1 << max(int(min(width // size[0], height // size[1])).bit_length() - 1, 0)
    if side == 1:
        return image
    whole_blocks = image[: height - height % side, : width - width % side]
    return cv2.resize(whole_blocks, (width // side, height // side), interpolation=cv2.INTER_AREA)


def shrinks_for(shapes: np.ndarray, window: Sequence[int], shrinks: Sequence[int]) -> np.ndarray:
    """(M,): for objects of these widths and heights (M, 2), the least of 1 and `shrinks` that fits each in a window."""
    factors = np.array([1, *shrinks])
    return factors[np.searchsorted(factors, (shapes / window).max(axis=1) / WINDOW_FILL).clip(max=len(shrinks))]


@dataclass(frozen=True)
class Preprocessing:
    """An image is resized to `size`, and then normalised as (pixel - mean) / std on RGB values from 0 to 255.

    `letterbox` keeps an image's proportions, and pads it to `size`. `fit` does too, but the network is spared most of
    the padding: the image lies at the top left, and its input ends at the next multiple of 32.
    With a `zoom`, an image is instead resized by that factor, and so each has an input of its own size.
    """

    size: Size
    resize: Resize
    mean: Color = (0, 0, 0)
    std: Color = (1, 1, 1)
    zoom: float | None = None
    pixel_range: tuple[float, float] | None = None  # The values that are black and white in images of over 8 bits.

    @property
    def wh(self) -> tuple[int, int]:
        return width_height(self.size)

    def input_sizes(self, image_sizes: np.ndarray) -> np.ndarray:
        """Returns (..., 2): the width and height of the input, for images of width and height (..., 2)."""
        if self.zoom:
            return np.ceil(image_sizes * self.zoom).astype(int)
        if self.resize == "fit":
            return np.minimum(-(-self._fitted(image_sizes) // SIZE_STEP) * SIZE_STEP, self.wh)
        return np.broadcast_to(self.wh, image_sizes.shape)

    def placement(self, image_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the top left corners and the sizes of these images in their inputs."""
        size = self.input_sizes(image_sizes)
        inner = size if self.zoom or self.resize == "stretch" else self._fitted(image_sizes)
        return (size - inner) // 2 * (self.resize == "letterbox"), inner

    def _fitted(self, image_sizes: np.ndarray) -> np.ndarray:
        """Each side is as long as it would be if the other side filled `size`, where that fits."""
        return (image_sizes * self.wh[::-1] // image_sizes[..., ::-1]).clip(1, self.wh)

    def scale(self, image_sizes: np.ndarray) -> np.ndarray:
        """Returns (..., 2): the factors by which the widths and heights of these images are resized."""
        return self.placement(image_sizes)[1] / image_sizes

    def prepare(self, image: np.ndarray) -> np.ndarray:
        """Resizes a uint8 image (H, W, 3) for the input. With no `zoom` the result is of `size`, to go in a batch."""
        image_size = np.array(image.shape[1::-1])
        (left, top), (width, height) = self.placement(image_size)
        image = average_blocks(image, (width, height))
        canvas = np.full((*((height, width) if self.zoom else self.wh[::-1]), 3), LETTERBOX_GREY, np.uint8)
        # The exact variant gives the same pixels on every processor, and so can be repeated in an exported model.
        inner = canvas[top : top + height, left : left + width]
        cv2.resize(image, (width, height), dst=inner, interpolation=cv2.INTER_LINEAR_EXACT)
        return canvas

    def to_pixels(self, boxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """Converts boxes (N, 4) from fractions of the input to pixels of each one's own image, and clips them to it."""
        corner, inner = self.placement(image_sizes)
        in_input = boxes.reshape(-1, 2, 2) * self.input_sizes(image_sizes)[:, None]
        fractions = (in_input - corner[:, None]) / inner[:, None]
        return (fractions.clip(0, 1) * image_sizes[:, None]).reshape(-1, 4)
