"""How a picture becomes a network's input. It belongs to the model, and is stored with it."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from detector.errors import require_choice, require_positive

Color = tuple[float, float, float]
Resize = Literal["stretch", "letterbox"]
LETTERBOX_GREY = 128


@dataclass(frozen=True)
class Preprocessing:
    """Resizing to a square, then (pixel - mean) / std on RGB values from 0 to 255."""

    size: int
    resize: str
    mean: Color
    std: Color

    def __post_init__(self) -> None:
        require_positive(size=self.size)
        require_choice("resize", self.resize, ["stretch", "letterbox"])

    def placement(self, image_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where pictures of (..., 2) width and height land in the input: their corners and their sizes."""
        if self.resize == "stretch":
            inner = np.full_like(image_sizes, self.size)
        else:
            inner = (image_sizes * self.size // image_sizes.max(axis=-1, keepdims=True)).clip(min=1)
        return (self.size - inner) // 2, inner

    def fit(self, image: np.ndarray) -> np.ndarray:
        """(H, W, 3) uint8 -> (size, size, 3) uint8."""
        (left, top), (width, height) = self.placement(np.array(image.shape[1::-1]))
        canvas = np.full((self.size, self.size, 3), LETTERBOX_GREY, np.uint8)
        cv2.resize(image, (width, height), dst=canvas[top : top + height, left : left + width])
        return canvas

    def to_shares(self, box_sizes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """(N, 2) widths and heights in pixels of their pictures (N, 2) -> fractions of the input."""
        return box_sizes / image_sizes * self.placement(image_sizes)[1] / self.size

    def to_pixels(self, boxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
        """(N, 4) fractions of the input -> pixels of each box's own picture (N, 2), clipped to it."""
        corner, inner = self.placement(image_sizes)
        fractions = (boxes.reshape(-1, 2, 2) * self.size - corner[:, None]) / inner[:, None]
        return (fractions.clip(0, 1) * image_sizes[:, None]).reshape(-1, 4)
