"""The scale that a model learnt its objects at, and which images it leaves in doubt.

An image that is much larger than those of training may show the usual scene in more pixels, and must be shrunk to the
input. Or it may show more of the world at the usual resolution, as a scan does, and must keep the usual zoom.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from detector.errors import DetectorError, require_choice
from detector.preprocessing import Preprocessing

Sizing = Literal["image", "pixels"]  # Objects keep their size as a share of the image, or in its pixels.
TOLERANCE = 1.4  # A model finds objects that are this much larger or smaller than it learnt them.


@dataclass(frozen=True)
class Scale:
    """The keys of the same names under `model`; configs/model/base/published.yaml says what each is."""

    trained: Preprocessing
    scale: Literal["auto", Sizing] = "auto"
    sized_by: Sizing = "image"
    zoom: float | None = None
    zoom_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        require_choice("The scale", self.scale, ["auto", *get_args(Sizing)])
        if not self.zoom and "pixels" in (self.scale, self.sized_by):
            raise DetectorError("This model does not know the scale that it learnt at. State it as model.zoom=FACTOR.")

    @property
    def usual(self) -> Sizing:
        return self.sized_by if self.scale == "auto" else self.scale

    def sizing_of(self, image_size: np.ndarray, preprocessing: Preprocessing) -> Sizing | None:
        """How to size an image of this width and height, or None if only its content can tell."""
        if self.scale != "auto" or not self.zoom:
            return self.usual
        low, high = self.zoom_range or (self.zoom, self.zoom)
        is_like_those_of_training = low / TOLERANCE <= self.trained.scale(image_size).min() <= high * TOLERANCE
        both_agree = 1 / TOLERANCE <= preprocessing.scale(image_size).min() / self.zoom <= TOLERANCE
        return self.usual if is_like_those_of_training or both_agree else None
