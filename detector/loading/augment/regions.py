"""Training on windows: each sample shows a part of its image, at about the scale at which the model sees the whole.

A network is convolutional, so what it learns on windows holds on whole images. A step then costs the same however
large the images are, and small objects keep their pixels.
"""

from dataclasses import dataclass

import numpy as np

from detector.boxes import centres, sizes
from detector.preprocessing import Preprocessing

ZOOM, STRETCH = 1.5, 1.15  # The most by which a sample's scale and aspect ratio differ from those at test time.
ON_OBJECTS = 0.8  # The share of regions that are placed on an object. The others fall anywhere, and teach background.


@dataclass(frozen=True)
class Regions:
    preprocessing: Preprocessing
    class_weights: np.ndarray  # (C,): how likely an object of each class is to be the one that a region is placed on

    def __call__(
        self,
        image_size: np.ndarray,
        boxes: np.ndarray,
        labels: np.ndarray,
        out_size: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Returns the xyxy region, in pixels of the image, that a sample of `out_size` shows."""
        jitter = ZOOM ** rng.uniform(-1, 1) * STRETCH ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        size = out_size / (self.preprocessing.scale(image_size) * jitter)
        if len(boxes) and rng.random() < ON_OBJECTS:
            weights = self.class_weights[labels]
            box = boxes[rng.choice(len(boxes), p=weights / weights.sum())]
            centre = centres(box) + rng.uniform(-0.5, 0.5, 2) * np.abs(size - sizes(box))
        else:
            centre = image_size * rng.random(2)
        # A region stays within its image, or if it is the larger, around it.
        spare = image_size - size
        corner = (centre - size / 2).clip(np.minimum(spare, 0), np.maximum(spare, 0))
        return np.concatenate([corner, corner + size])
