"""Chooses the sizes of the input, the windows and the feature maps, from those of the images and the boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detector.boxes import sizes
from detector.datasets.index import DatasetIndex
from detector.loading.sampler import SIZE_STEP, rarity
from detector.models.pyramid.levels import CELLS_PER_OBJECT, across, stride_for
from detector.models.tiles import TILE_SIDE, largest_tile
from detector.preprocessing import WINDOW_FILL, Preprocessing, shrinks_for

SMALL, LARGE = 0.1, 0.9  # The quantiles that stand for the small objects and the large ones.
MIN_CLASS_BOXES = 20
MIN_CELLS = 2.1  # Across a small object, on the finest map. A finer map costs four times as much.
MAX_ENLARGEMENT = 1.5  # It adds no detail, but a backbone from ImageNet knows little of tiny things.
MAX_INPUT_SIDE = 8192
MAX_OVERSIZED = 0.15  # The share of a class that may be larger than a window, and so be learnt only in parts.
MAX_OVERSIZED_OF_ALL = 0.05  # Likewise, of all the objects.
MAX_SHRINK_STEP = 5  # An object that is just too large for one pass is still 50 pixels long in the next.
MAX_WINDOW_GROWTH = 2  # In pixels, and so in a step's time and memory, over the model's usual input.


def measurable(index: DatasetIndex) -> np.ndarray:
    """(M,): the boxes to learn from, less those of unreadable images, which have no size."""
    return index.trainable() & (index.image_sizes[index.box_images, 0] > 0)


def known_sizes(index: DatasetIndex) -> np.ndarray:
    return index.image_sizes[index.image_sizes[:, 0] > 0]  # `check` fits data with unreadable images too.


@dataclass(frozen=True)
class Objects:
    """The training boxes, as an input shows them."""

    shapes: np.ndarray  # (M, 2) width and height, in pixels of the input
    labels: np.ndarray  # (M,)
    images: np.ndarray  # (M,)

    @staticmethod
    def of(index: DatasetIndex, preprocessing: Preprocessing) -> "Objects":
        rows = measurable(index)
        images = index.box_images[rows]
        shapes = sizes(index.boxes[rows]) * preprocessing.scale(index.image_sizes[images])
        return Objects(shapes, index.labels[rows], images)

    def shrunk(self, window: tuple[int, int], shrinks: Sequence[int]) -> "Objects":
        """With those that are too large for a window at the size that the network sees them at."""
        return replace(self, shapes=self.shapes / shrinks_for(self.shapes, window, shrinks)[:, None])

    def quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        """A rare class counts as much as a common one, as it does in mAP."""
        return np.quantile(values, share, axis=0, weights=rarity(self.labels)[self.labels], method="inverted_cdf")

    @property
    def small(self) -> float:
        """A size that few objects are under, and that no class is mostly under."""
        sides, classes = across(self.shapes), np.flatnonzero(np.bincount(self.labels) >= MIN_CLASS_BOXES)
        return float(min([self.quantile(sides, SMALL), *(np.median(sides[self.labels == c]) for c in classes)]))

    @property
    def large(self) -> np.ndarray:
        """(2,): a width and a height that few objects exceed."""
        return self.quantile(self.shapes, LARGE)


def is_sized_by_pixels(index: DatasetIndex) -> bool:
    """Whether objects have as many pixels in large images as in small ones, as where scenes are mixed with crops.

    It fits a line to the logarithms of the two sizes. Its slope is 1 if objects grow with their image, and else 0.
    """
    rows = measurable(index)
    (labels, images), group = np.unique([index.labels[rows], index.box_images[rows]], axis=1, return_inverse=True)
    objects = np.bincount(group, np.log(across(sizes(index.boxes[rows])))) / np.bincount(group)
    sides = np.log(index.image_sizes[images].max(axis=1))
    x, y = (each - (np.bincount(labels, each) / np.bincount(labels).clip(min=1))[labels] for each in (sides, objects))
    if np.ptp(x) < math.log(1.5):
        return False
    slope = x @ y / (x @ x)
    return bool(slope + 2 * np.std(y - slope * x) / math.sqrt(x @ x) < 0.5)


def as_one_size(index: DatasetIndex) -> DatasetIndex:
    """As if each image were part of a large one, so that fitting images to an input resizes all objects alike."""
    large = np.quantile(known_sizes(index), LARGE, axis=0, method="higher")
    return replace(index, image_sizes=np.where(index.image_sizes > 0, large, 0))


def choose_size(index: DatasetIndex, usual_pixels: int, small_object: float) -> list[int]:
    """The input's width and height: in the images' proportions, with the small objects so many pixels across."""
    image_sizes = known_sizes(index)
    proportions = image_sizes / image_sizes.max(axis=1, keepdims=True)
    frame = np.quantile(proportions, LARGE, axis=0)  # It holds most images whole: a square, if some are tall.
    # Measure in a frame of the largest size, and then shrink it.
    largest = Preprocessing((*np.ceil(frame * MAX_INPUT_SIDE).astype(int).tolist(),), "letterbox")
    objects = Objects.of(index, largest)
    scale = min(1, small_object / objects.small, MAX_ENLARGEMENT / np.median(largest.scale(image_sizes)))
    return _rounded(np.array(largest.wh) * max(scale, math.sqrt(usual_pixels / math.prod(largest.wh))))


def choose_window(objects: Objects, size: tuple[int, int], usual_pixels: int) -> list[int]:
    """About as many pixels as the model usually trains on, in a shape that holds the large objects."""
    pixels = np.clip((objects.large / WINDOW_FILL).prod(), usual_pixels, MAX_WINDOW_GROWTH * usual_pixels)
    least = objects.large * min(1, math.sqrt(pixels / objects.large.prod()))
    width = np.clip(np.sqrt(pixels), least[0], pixels / least[1])
    width = min(max(width, pixels / size[1]), size[0])
    return _rounded(np.minimum([width, pixels / width], size))


def choose_shrinks(objects: Objects, window: tuple[int, int]) -> list[int]:
    """None, unless a window is too small for much of a class or of the set. Then as few as will show every size."""
    in_windows = (objects.shapes / window).max(axis=1)
    share_oversized = np.bincount(objects.labels, in_windows > 1) / np.bincount(objects.labels).clip(min=1)
    is_common = (in_windows > 1).mean() > MAX_OVERSIZED_OF_ALL
    of_such_classes = in_windows[(share_oversized[objects.labels] > MAX_OVERSIZED) | is_common]
    if not len(of_such_classes):
        return []
    most = np.quantile(of_such_classes, 0.98) / WINDOW_FILL
    count = math.ceil(math.log(most, MAX_SHRINK_STEP))
    return sorted({math.ceil(most ** (step / count)) for step in range(1, count + 1)})


def choose_tile(size: tuple[int, int], window: tuple[int, int]) -> list[int] | None:
    if math.prod(size) <= TILE_SIDE**2:
        return None
    return [*map(min, size, largest_tile(window))]


def choose_strides(objects: Objects, window: tuple[int, int]) -> list[int]:
    """Those of the maps that the objects would use."""
    finest = int(np.clip(2 ** np.floor(np.log2(objects.small / MIN_CELLS)), 4, 16))
    of_the_largest = float(stride_for(objects.quantile(across(objects.shapes), 0.98)))
    coarsest = max(min(of_the_largest, max(window) / CELLS_PER_OBJECT), 2 * finest)
    return [finest << level for level in range(int(math.log2(coarsest / finest)) + 1)]


def _rounded(sides: np.ndarray) -> list[int]:
    """Up, to the multiples that the backbone's strides divide. A side that is barely over one goes down."""
    return (np.ceil(sides / SIZE_STEP - 0.25).clip(min=2) * SIZE_STEP).astype(int).tolist()
