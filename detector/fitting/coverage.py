"""How well a model's priors or anchors fit a data set's boxes, and what would fit them better."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.boxes import shape_iou
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import Problem
from detector.fitting.geometry import Objects
from detector.models.anchors import MIN_COVERAGE, uncovered
from detector.models.building import build_model, head_class, head_strides, training_preprocessing, training_wh
from detector.models.detector import TrainingBoxes
from detector.settings.value import Settings

TOLERATED = 0.05  # Any set has a few odd boxes, and each still gets the prior that is nearest to it.


def fit_priors(model: Settings, objects: Objects, count: int | None = None) -> dict[str, Any]:
    """What the model's head chooses for these objects, by dotted key. `count` is how many priors a cell must have."""
    boxes = TrainingBoxes(objects.shapes, head_strides(model), training_wh(model))
    return {f"model.head.{key}": value for key, value in head_class(model).fit_priors(boxes, model.head, count).items()}


@dataclass(frozen=True)
class Coverage:
    settings: Settings
    index: DatasetIndex
    objects: Objects
    priors: np.ndarray  # (K, 2) width and height, in pixels of the input

    @staticmethod
    def of(settings: Settings, index: DatasetIndex) -> "Coverage":
        model = build_model(settings, ["object"])
        objects = Objects.of(index, training_preprocessing(settings.model)).shrunk(model.trained_wh, model.shrinks)
        return Coverage(settings, index, objects, model.prior_sizes().numpy())

    @property
    def mean_iou(self) -> float:
        return float(shape_iou(self.objects.shapes, self.priors).max(axis=1).mean())

    @property
    def share_uncovered(self) -> float:
        return float(uncovered(self.objects.shapes, self.priors).sum() / max(len(self.objects.shapes), 1))

    def problems(self) -> list[Problem]:
        """A warning for each image with objects that no prior fits, if there are too many of those."""
        if self.share_uncovered <= TOLERATED:
            return []
        images, counts = np.unique(self.objects.images[uncovered(self.objects.shapes, self.priors)], return_counts=True)
        cause = "no prior or anchor covers {} of its objects (IoU under {})"
        files = zip(self.index.paths[images].tolist(), counts, strict=True)
        return [Problem(file, cause.format(count, MIN_COVERAGE), "warning") for file, count in files]

    def refitted(self, count: int | None = None) -> tuple[dict[str, Any], "Coverage"]:
        """The settings that fit the priors to these boxes, by dotted key, and the coverage with them."""
        changes = fit_priors(self.settings.model, self.objects, count)
        return changes, Coverage.of(self.settings.with_values(changes), self.index)
