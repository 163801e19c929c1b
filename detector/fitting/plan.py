"""The choices that fit a model to its data, in order. Each is made given the earlier ones, and any that were typed."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.fitting import geometry
from detector.fitting.coverage import Coverage
from detector.fitting.geometry import Objects
from detector.fitting.mirrors import mirror_classes
from detector.fitting.priors import MAX_SHAPES, MAX_UNCOVERED, fit_priors
from detector.preprocessing import Preprocessing, Size, width_height
from detector.settings.parts import Settings, locate

MAX_MOSAIC_PIXELS = 5_000_000  # Of an image. A mosaic decodes four for one sample.
LIMIT_MARGIN = 3  # Detections that are allowed for each object of the most crowded training image.


@dataclass
class Fit:
    """Changes `settings` in place.

    is_open: whether a dotted key is ours to choose.
    usual_size: the input size that the model has for any data, which sets what a step may cost.
    is_trained: whether the model starts from a checkpoint, whose layers must stay as they are.
    """

    settings: Settings
    index: DatasetIndex
    is_open: Callable[[str], bool]
    usual_size: Size
    is_trained: bool = False
    chosen: Settings = field(default_factory=dict)

    def reasons(self, with_geometry: bool) -> Iterator[str]:
        """Makes the choices, and yields a line on each."""
        if with_geometry:
            yield from self._input()
            if not self.is_trained:
                self._maps()
            yield from self._priors()
        yield from self._limits()
        yield from self._flips()

    def _input(self) -> Iterator[str]:
        model, index = self.settings["model"], self.index
        usual = width_height(self.usual_size)
        if self._set("model.size", geometry.choose_size(index, math.prod(usual))):
            self._set("model.resize", "letterbox")
        if "extras" in model["head"]:  # The paper's extra layers take no input smaller than they were made for.
            self._set("model.size", [*map(max, width_height(model["size"]), usual)])
            self._set("model.window", [*usual])
        else:
            window = geometry.choose_window(self._objects(), width_height(model["size"]), math.prod(usual))
            self._set("model.window", window)
        size, trained = width_height(model["size"]), width_height(model["window"] or model["size"])
        self._set("model.tile", geometry.choose_tile(size, trained))
        if np.median(index.image_sizes.prod(axis=1)) > MAX_MOSAIC_PIXELS:
            self._set("loader.mosaic", None)
        tiles = f", in tiles of {_by(model['tile'])}" if model["tile"] else ""
        yield (
            f"The input is {_by(size)}{tiles}, in which the small objects are "
            f"{self._objects().small:.0f} pixels across. Training sees {_by(trained)} at a time."
        )

    def _maps(self) -> None:
        model = self.settings["model"]
        deepest = getattr(locate(self.settings["backbone"]["_target_"]), "deepest_stride", 32)
        strides = geometry.choose_strides(self._objects(), width_height(model["window"] or model["size"]))
        if "anchors" in model["head"]:  # YOLOv2 has one grid, and needs only one cell for an object.
            strides = [min(2 * strides[0], deepest)]
        self._set("model.neck.strides", strides)
        finest = (model["neck"]["strides"] or model["strides"])[0]
        self._set("model.strides", [stride for stride in (4, 8, 16, 32) if min(finest, deepest) <= stride <= deepest])

    def _priors(self) -> Iterator[str]:
        model, objects = self.settings["model"], self._objects()
        strides = model["neck"]["strides"] or model["strides"]
        if self.is_trained and self._uncovered() <= MAX_UNCOVERED:
            yield "The checkpoint's priors fit these objects, and stay."
            return
        if self.is_trained and len(np.unique(objects.shapes, axis=0)) < MAX_SHAPES:
            return  # Too few boxes to overrule them.
        # A trained predictor has outputs for just so many.
        count = len(model["head"].get("anchors") or model["head"].get("shapes") or [None]) if self.is_trained else None
        for key, value in fit_priors(objects, model, count).items():
            self._set(key, value)
        yield f"The priors, on maps of stride {strides}, fit {1 - self._uncovered():.0%} of the objects."

    def _limits(self) -> Iterator[str]:
        most, limits = int(np.diff(self.index.starts).max()), self.settings["model"]["postprocessing"]
        self._set("model.postprocessing.max_per_class", None)  # It counts candidates, of which an object has dozens.
        self._set("model.postprocessing.max_per_image", max(limits["max_per_image"], LIMIT_MARGIN * most))
        yield f"An image has up to {most} objects, and gets up to {limits['max_per_image']} detections."

    def _flips(self) -> Iterator[str]:
        if self.is_open("augment.flip_probability") and (pair := mirror_classes(self.index)):
            self._set("augment.flip_probability", 0)
            yield f"No sample is flipped, because '{pair[0]}' and '{pair[1]}' are mirror images."

    def _set(self, key: str, value: Any) -> bool:
        """Returns whether the key was open."""
        *parents, name = key.split(".")
        node = self.settings
        for parent in parents:
            node = node[parent]
        if not self.is_open(key):
            return False
        node[name] = self.chosen[key] = value
        return True

    def _objects(self) -> Objects:
        return Objects.of(self.index, Preprocessing(self.settings["model"]["size"], self.settings["model"]["resize"]))

    def _uncovered(self) -> float:
        return Coverage.of(self.settings, self.index).share_uncovered


def as_overrides(values: Settings) -> str:
    """Dotted keys and their values, as a shell takes them."""
    texts = (key + "=" + json.dumps(value, separators=(",", ":")).strip('"') for key, value in values.items())
    return " ".join(f"'{text}'" if "[" in text else text for text in texts)


def _by(size: Any) -> str:
    return "{} x {}".format(*width_height(size))
