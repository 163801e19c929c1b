"""What passes between the packages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detector.errors import DetectorError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, device

MIN_PADDED_BOXES, MAX_PADDING_STEP = 8, 64
MAX_FRACTION = 2  # A box may stick out of its image, but a coordinate beyond this must be in pixels.

USUAL_THRESHOLD = 0.25  # The score that a detection must exceed, where nothing says which suits the model.


class Targets(NamedTuple):
    """The true boxes of B images, each padded with zeros to G."""

    boxes: Tensor  # (B, G, 4) xyxy, in fractions of the input
    labels: Tensor  # (B, G), counting from 0
    mask: Tensor  # (B, G), false on padding

    @staticmethod
    def from_lists(boxes: Sequence[Tensor | ArrayLike], labels: Sequence[Tensor | ArrayLike]) -> Targets:
        """Pads each image's xyxy boxes (N, 4), in fractions of the input, and its labels (N,). N may be 0.

        G is 8, 16, 32 or a multiple of 64, so that few shapes occur. The result is on the CPU; `to` moves it.
        """
        import torch  # Imported late, so that commands which run no model start quickly.

        counts, label_counts = ([np.shape(entry)[0] for entry in entries] for entries in (boxes, labels))
        if counts != label_counts:
            raise DetectorError(f"The images have {counts} boxes, but {label_counts} labels.")
        most = max([MIN_PADDED_BOXES, *counts])
        step = min(2 ** math.ceil(math.log2(most)), MAX_PADDING_STEP)
        mask = torch.arange(math.ceil(most / step) * step) < torch.tensor(counts)[:, None]
        padded = Targets(torch.zeros(*mask.shape, 4), torch.zeros(mask.shape, dtype=torch.long), mask)
        for image, count in enumerate(counts):
            padded.boxes[image, :count] = torch.as_tensor(boxes[image]).reshape(count, 4)
            padded.labels[image, :count] = torch.as_tensor(labels[image])
        if (padded.boxes > MAX_FRACTION).any():
            raise DetectorError(
                f"Boxes must be in fractions of the input, but one reaches {padded.boxes.max():g}. "
                "Divide pixels by the image's width and height."
            )
        return padded

    def to(self, device: device | str) -> Targets:
        return Targets(*(tensor.to(device, non_blocking=True) for tensor in self))


class Batch(NamedTuple):
    """B augmented images of one size, and their true boxes."""

    images: Tensor  # (B, H, W, 3) RGB uint8
    targets: Targets
    unknown: Tensor | None = None  # (B, C): the classes that each image was not labelled for, if the data has any.

    def to(self, device: device) -> Batch:
        unknown = None if self.unknown is None else self.unknown.to(device, non_blocking=True)
        return Batch(self.images.to(device, non_blocking=True), self.targets.to(device), unknown)

    def tensors(self) -> tuple[Tensor, ...]:
        return (self.images, *self.targets, *([] if self.unknown is None else [self.unknown]))


class Loss(NamedTuple):
    """The terms of a loss, each summed over a batch, and the count to divide them by.

    They are kept apart because a batch may be spread over micro-batches or GPUs, whose counts must be added first.
    """

    sums: dict[str, Tensor]
    normalizer: Tensor

    @property
    def total(self) -> Tensor:
        """The scalar to call `backward` on. A count of 0, as in a batch with no boxes, is taken as 1."""
        return sum(self.sums.values()) / self.normalizer.clamp(min=1)


class Detections(NamedTuple):
    """N detections in any number of images."""

    images: np.ndarray  # (N,), the position of each one's image in its batch or data set
    boxes: np.ndarray  # (N, 4) xyxy
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,)

    def select(self, rows: np.ndarray) -> Detections:
        return Detections(*(column[rows] for column in self))

    @staticmethod
    def concatenate(parts: Sequence[Detections]) -> Detections:
        if not parts:
            return Detections(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))
        return Detections(*map(np.concatenate, zip(*parts, strict=True)))
