"""Training on windows: each sample shows a part of its image, at about the scale at which the model sees the whole.

A network is convolutional, so what it learns on windows holds on whole images. A step then costs the same however
large the images are, and small objects keep their pixels. Objects that are larger than a window are shown shrunk, by
the factors by which the model also shrinks its input for a second look.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detector.boxes import centres, sizes
from detector.preprocessing import Preprocessing, shrinks_for

ZOOM, STRETCH = 1.5, 1.15  # The most by which a sample's scale and aspect ratio differ from those at test time.
ON_OBJECTS = 0.8  # The share of regions that are placed on an object. The others fall anywhere, and teach background.
MIN_SHRUNK_SHARE = 0.2  # Of the regions on an image that has oversized objects, at least so many are placed on one.
MIN_PIXELS = 10  # An object that a shrunk window makes smaller than this is left for the other windows to teach.


@dataclass(frozen=True)
class Regions:
    preprocessing: Preprocessing
    class_weights: np.ndarray  # (C,): how likely an object of each class is to be the one that a region is placed on
    window: tuple[int, int]
    shrinks: Sequence[int] = ()

    def __call__(
        self,
        image_size: np.ndarray,
        boxes: np.ndarray,
        labels: np.ndarray,
        out_size: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the xyxy region of the image that a sample of `out_size` shows; and the boxes to teach."""
        jitter = ZOOM ** rng.uniform(-1, 1) * STRETCH ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        scale = self.preprocessing.scale(image_size)
        size, shrink = out_size / (scale * jitter), 1.0
        if len(boxes) and rng.random() < ON_OBJECTS:
            shrinks = shrinks_for(sizes(boxes) * scale, self.window, self.shrinks)
            row = rng.choice(len(boxes), p=self._chances(labels, is_oversized=shrinks > 1))
            if shrinks[row] > 1:  # And further, if that is what it takes to show it whole in a mosaic.
                shrink = max(shrinks[row], *sizes(boxes[row]) / size)
            centre = centres(boxes[row]) + rng.uniform(-0.5, 0.5, 2) * np.abs(size * shrink - sizes(boxes[row]))
        else:
            centre = image_size * rng.random(2)
            shrink = float(rng.choice([1, *self.shrinks])) if self.shrinks else 1
        size = size * shrink
        # A region stays within its image, or if it is the larger, around it.
        spare = image_size - size
        corner = (centre - size / 2).clip(np.minimum(spare, 0), np.maximum(spare, 0))
        shown = sizes(boxes) * out_size / size
        is_too_large = (shown > self.window).any(axis=1) & (shrink < max(self.shrinks, default=1))
        is_too_small = (shown < MIN_PIXELS).all(axis=1) & (shrink > 1)
        return np.concatenate([corner, corner + size]), ~(is_too_large | is_too_small)

    def _chances(self, labels: np.ndarray, is_oversized: np.ndarray) -> np.ndarray:
        chances = self.class_weights[labels] / self.class_weights[labels].sum()
        if 0 < (share := chances[is_oversized].sum()) < MIN_SHRUNK_SHARE:
            chances *= np.where(is_oversized, MIN_SHRUNK_SHARE / share, (1 - MIN_SHRUNK_SHARE) / (1 - share))
        return chances
