"""Which image comes next, and at what size: pure functions of the seed and the position in the run.

So a loader's whole state is one integer, whatever the number of workers or GPUs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np

from detector.errors import DetectorError
from detector.preprocessing import SIZE_STEP
from detector.ranges import Fraction, PositiveInt

MAX_RARITY = 25  # So that a handful of boxes is not shown until it is learnt by heart.


class Stream(IntEnum):
    """Independent sources of randomness under one seed."""

    ORDER = 0
    AUGMENTATION = 1
    SIZE = 2
    MIXING = 3


def generator(seed: int, stream: Stream, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, number])


def image_at(position: int, num_images: int, seed: int) -> int:
    """The endless sample order: one shuffled epoch after another."""
    epoch, offset = divmod(position, num_images)
    return int(_epoch_order(epoch, num_images, seed)[offset])


def rarity(labels: np.ndarray) -> np.ndarray:
    """For each class, how many times fewer of these boxes it has than the commonest."""
    counts = np.bincount(labels)
    return np.minimum(counts.max() / counts.clip(min=1), MAX_RARITY)


def balanced_images(labels: np.ndarray, owners: np.ndarray, num_images: int, power: float) -> np.ndarray:
    """The images of one epoch, with those that show a rare class repeated. `owners` is the image of each box.

    This is the repeat factor sampling of Gupta et al., "LVIS", CVPR 2019. With a power of 0 each image is there once.
    """
    classes, images = np.unique(np.stack([labels, owners]), axis=1)
    repeats = np.ones(num_images)
    np.maximum.at(repeats, images, rarity(classes)[classes] ** power)
    return np.repeat(np.arange(num_images), repeats.round().astype(int))


class ImageOrder:
    """The endless order of images, in which backgrounds take at most `max_background` of each epoch.

    `images` is an epoch with no such limit. If it has too many backgrounds, they take turns over the epochs.
    """

    def __init__(self, images: np.ndarray, with_objects: np.ndarray, max_background: float | None, seed: int) -> None:
        self._seed, self._always, self._backgrounds, self._quota = seed, images, images[:0], 0
        if max_background is not None:
            has_objects = np.isin(images, with_objects)
            quota = max(1, int(has_objects.sum() * max_background / (1 - max_background)))
            if quota < (~has_objects).sum():
                self._always, self._backgrounds, self._quota = images[has_objects], images[~has_objects], quota
        self._length = len(self._always) + self._quota

    def at(self, position: int) -> int:
        slot = image_at(position, self._length, self._seed)
        if slot < len(self._always):
            return int(self._always[slot])
        turn = position // self._length * self._quota + slot - len(self._always)
        return int(self._backgrounds[image_at(turn, len(self._backgrounds), self._seed)])

    def draw(self, rng: np.random.Generator) -> int:
        """Any image, with the chance that it has in the order."""
        slot = rng.integers(self._length)
        return int(self._always[slot] if slot < len(self._always) else rng.choice(self._backgrounds))


@lru_cache(maxsize=4)  # The end of one epoch and the start of the next, for the images and for the backgrounds.
def _epoch_order(epoch: int, num_images: int, seed: int) -> np.ndarray:
    return generator(seed, Stream.ORDER, epoch).permutation(num_images)


@dataclass(frozen=True)
class MultiScale:
    """A new input size every few steps.

    ranges: (fraction of the run from which it holds, smallest size, largest size), in order.
    """

    every: PositiveInt
    ranges: Sequence[tuple[Fraction, PositiveInt, PositiveInt]]

    def __post_init__(self) -> None:
        if not self.ranges or self.ranges[0][0] != 0:
            raise DetectorError("The first range of input sizes must start at 0 of the run.")
        for _, low, high in self.ranges:
            if not 0 < low <= high or low % SIZE_STEP or high % SIZE_STEP:
                raise DetectorError(f"Input sizes must rise in multiples of {SIZE_STEP}, unlike {low} to {high}.")

    def sizes(self) -> list[int]:
        return sorted({size for _, low, high in self.ranges for size in range(low, high + 1, SIZE_STEP)})

    def size_at(self, step: int, total_steps: int, seed: int) -> int:
        period = step // self.every
        _, low, high = [entry for entry in self.ranges if entry[0] <= period * self.every / total_steps][-1]
        return int(generator(seed, Stream.SIZE, period).choice(range(low, high + 1, SIZE_STEP)))
