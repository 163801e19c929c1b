"""Training images, decoded once and kept in memory.

A window shows a small part of its image, so decoding a whole file for each one would take most of the loader's time.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.images import ImageError, PixelRange, or_error, read_reduced, reduction_for
from detector.preprocessing import Preprocessing
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead


@dataclass
class DecodedImages:
    """With `shown_by`, an image always has the same pixels: the fewest that hold all the detail of the model's input.

    So a sample is the same whether or not its image was kept, and a run can resume on a machine with less memory.
    """

    index: DatasetIndex
    pixel_range: PixelRange | None = None
    shown_by: Preprocessing | None = None
    _kept: dict[int, tuple[np.ndarray, int]] = field(default_factory=dict)

    def read(self, image: int, at_most: float = 1) -> tuple[np.ndarray, int]:
        """Returns the shrunk image and its factor, which without `shown_by` is up to `at_most`."""
        if image in self._kept:
            return self._kept[image]
        at_most = self._reduction(image) if self.shown_by else at_most
        return read_reduced(self.index.paths[image], self.index.orientations[image], at_most, self.pixel_range)

    def keep_if_under(self, capacity: float) -> None:
        """Decodes every image now, if they take fewer bytes than this. Workers that are forked later share them."""
        images = range(len(self.index))
        if not self.shown_by:
            return
        if 3 * (self.index.image_sizes.prod(axis=1) / np.square([*map(self._reduction, images)])).sum() > capacity:
            return
        with progress("Decoding", len(images)) as advance:
            for image, result in enumerate(map_ahead(lambda image: or_error(self.read, image), images)):
                if not isinstance(result, ImageError):  # It is reported when a sample needs it.
                    result[0].flags.writeable = False
                    self._kept[image] = result
                advance(1)

    def _reduction(self, image: int) -> int:
        assert self.shown_by
        return reduction_for(1 / self.shown_by.scale(self.index.image_sizes[image].clip(min=1)).max())

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is started afresh, as on macOS and Windows, would get a copy of its own."""
        return vars(self) | {"_kept": {}}
