"""Training batches, as a function of the step."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice

import numpy as np
import torch
from torch.utils.data import Dataset

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.images import ImageError, PixelRange
from detector.loading.augment.augmentation import Augmentation
from detector.loading.augment.mixing import Mixing
from detector.loading.augment.regions import Regions
from detector.loading.decoded import DecodedImages
from detector.loading.sampler import SIZE_STEP, ImageOrder, MultiScale, Stream, balanced_images, generator, rarity
from detector.preprocessing import Preprocessing, Size, width_height
from detector.ranges import Fraction, OpenFraction
from detector.runtime.memory import available_memory
from detector.structures import Batch, Targets

log = logging.getLogger(__name__)

MAX_STAND_INS = 20


class UnreadableData(DetectorError):
    """The images have gone out of reach in the middle of a run. The trainer saves before it passes this on."""


@dataclass
class TrainingBatches(Dataset[list[Batch]]):
    """Item `step` is this rank's share of that step's batch, split into `accumulation` micro-batches."""

    index: DatasetIndex
    augmentation: Augmentation
    size: Size
    batch_size: int
    steps: int
    seed: int = 0
    accumulation: int = 1
    multi_scale: MultiScale | None = None
    mosaic: Fraction | None = None
    mixup: Fraction | None = None
    use_difficult: bool = False
    balance: Fraction | None = None
    max_background: OpenFraction | None = None
    memory_share: Fraction = 0
    pixel_range: PixelRange | None = None
    windows_of: Preprocessing | None = None  # If given, samples are windows, at the scale that this gives whole images.
    shrinks: Sequence[int] = ()
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        if self.batch_size < self.accumulation * self.ranks:
            raise DetectorError(
                f"trainer.batch_size={self.batch_size} cannot be shared among {self.ranks} processes with "
                f"trainer.accumulation={self.accumulation}: each micro-batch needs at least one image."
            )
        self.mixing = Mixing(self.mosaic or 0, self.mixup or 0)
        shown_by = self.windows_of if not self.multi_scale else None
        self.images = DecodedImages(self.index, self.pixel_range, shown_by)
        self._unreadable: set[int] = set()
        self.trainable = self.index.trainable(self.use_difficult)
        if not self.trainable.any():
            raise DetectorError(f"{self.index.name} has no boxes to learn from.")
        labels, owners = self.index.labels[self.trainable], self.index.box_images[self.trainable]
        images = balanced_images(labels, owners, len(self.index), self.balance or 0)
        order_of = partial(ImageOrder, with_objects=owners, max_background=self.max_background, seed=self.seed)
        self.order = order_of(images)
        # A sample has one set of unknown classes, so the images that share it must be of one kind in this.
        self._kinds, self._orders_by_kind = np.zeros(len(self.index), int), [self.order]
        if self.index.unknown is not None:
            self._kinds = np.unique(self.index.unknown, axis=0, return_inverse=True)[1]
            self._orders_by_kind = [order_of(images[self._kinds[images] == kind]) for kind in np.unique(self._kinds)]
        self.class_weights = rarity(labels) ** (self.balance or 0)

    def decode_ahead(self, steps: int) -> None:
        """Unless the images would take too much memory, or so many steps would not read them all."""
        if self.memory_share and steps * self.batch_size >= len(self.index):
            self.images.keep_if_under(self.memory_share * available_memory() / self.ranks)

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> list[Batch]:
        if self.multi_scale is None:
            return self.micro_batches(step, self.size)
        return self.micro_batches(step, self._with_longer_side(self.multi_scale.size_at(step, self.steps, self.seed)))

    def micro_batches(self, step: int, size: Size) -> list[Batch]:
        positions = np.arange(self.batch_size) + step * self.batch_size
        share = np.array_split(positions, self.ranks)[self.rank]
        return [self.batch(part.tolist(), size) for part in np.array_split(share, self.accumulation)]

    def sizes(self) -> list[Size]:
        """Smallest first."""
        return [*map(self._with_longer_side, self.multi_scale.sizes())] if self.multi_scale else [self.size]

    def _with_longer_side(self, length: int) -> Size:
        sides = np.array(width_height(self.size))
        return width_height((np.ceil(sides * length / sides.max() / SIZE_STEP).astype(int) * SIZE_STEP).tolist())

    def batch(self, positions: Sequence[int], size: Size) -> Batch:
        images = torch.empty(len(positions), *width_height(size)[::-1], 3, dtype=torch.uint8)
        samples = [self._sample(position, out) for position, out in zip(positions, images.numpy(), strict=True)]
        unknown = self.index.unknown
        own = None if unknown is None else torch.from_numpy(unknown[[*map(self.order.at, positions)]])
        return Batch(images, Targets.from_lists(*zip(*samples, strict=True)), own)

    def _sample(self, position: int, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = self.order.at(position)
        rng = generator(self.seed, Stream.AUGMENTATION, position)
        choices = generator(self.seed, Stream.MIXING, position)
        images = chain([image], iter(lambda: self._orders_by_kind[self._kinds[image]].draw(choices), None))
        progress = position / (self.steps * self.batch_size)
        whole = self.windows_of
        if whole and whole.wh == width_height(self.size):  # Whole images grow and shrink with a multi-scale input.
            whole = replace(whole, size=(out.shape[1], out.shape[0]))
        regions = Regions(whole, self.class_weights, (out.shape[1], out.shape[0]), self.shrinks) if whole else None
        return self.mixing(lambda part: self._paint(next(images), regions, rng, part), out, progress, choices)

    def _paint(
        self, first: int, regions: Regions | None, rng: np.random.Generator, out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One bad file must not cost a run, so the next image stands in for it. Many in a row mean a lost disk."""
        index = self.index
        following = (n % len(index) for n in count(first))
        for image in islice((each for each in following if self._kinds[each] == self._kinds[first]), MAX_STAND_INS):
            rows = index.starts[image] + np.flatnonzero(self.trainable[index.rows(image)])
            read, image_size = partial(self.images.read, image), index.image_sizes[image]
            boxes, labels, out_size = index.boxes[rows], index.labels[rows], np.array(out.shape[1::-1])
            region = None
            if regions:
                region, taught = regions(image_size, boxes, labels, out_size, rng)
                boxes, labels = boxes[taught], labels[taught]
            try:
                boxes, kept = self.augmentation(read, image_size, boxes, rng, out, region)
                return boxes, labels[kept]
            except ImageError as error:
                failure = error
                if image not in self._unreadable:
                    self._unreadable.add(image)
                    log.warning("%s. Training goes on without it.", error)
        raise UnreadableData(f"{MAX_STAND_INS} images in a row cannot be read, the last being {failure}.")
