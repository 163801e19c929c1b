"""The choices that fit a model to its data, in order. Each is made given the earlier ones, and any that were stated."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.fitting import geometry
from detector.fitting.coverage import Coverage, fit_priors
from detector.fitting.geometry import Objects
from detector.fitting.mirrors import mirror_classes
from detector.models.anchors import MAX_ANCHORS, MAX_UNCOVERED
from detector.models.building import head_class, head_strides, prior_keys, training_preprocessing, training_wh
from detector.preprocessing import Preprocessing, width_height
from detector.settings.parts import locate
from detector.settings.value import AUTO, Settings
from detector.text import counted

MAX_MOSAIC_PIXELS = 5_000_000  # Of an image. A mosaic decodes four for one sample.
LIMIT_MARGIN = 3  # Detections that are allowed for each object of the most crowded training image.
Choice = tuple[dict[str, Any], str | None]  # Values by dotted key, and a sentence on them for the log.


class Fitted(NamedTuple):
    values: dict[str, Any]  # For each dotted key that was `auto`.
    reasons: list[str]


@dataclass(frozen=True)
class _Known:
    """What a choice may go by."""

    settings: Settings
    index: DatasetIndex
    trained: Settings | None

    @property
    def model(self) -> Settings:
        return self.settings.model

    @property
    def usual_wh(self) -> tuple[int, int]:
        return width_height(self.settings.fitting.usual_size)

    @property
    def objects(self) -> Objects:
        return Objects.of(self.index, training_preprocessing(self.model))

    @property
    def objects_as_seen(self) -> Objects:
        return self.objects.shrunk(training_wh(self.model), self.model.shrinks)

    @property
    def framed(self) -> DatasetIndex:
        """The index, with the sizes of the images that are fitted to model.size."""
        return geometry.as_one_size(self.index) if self.model.sized_by == "pixels" else self.index

    @property
    def deepest_stride(self) -> int:
        own = getattr(locate(self.settings.backbone._target_), "deepest_stride", 32)
        own = min(own, self.settings.fitting.deepest_stride)
        return min(own, max(self.trained.model.strides)) if self.trained else own  # A checkpoint has no later layers.


def fit(settings: Settings, index: DatasetIndex, trained: Settings | None = None) -> Fitted:
    """Chooses a value for each setting that is `auto`. `trained` holds those of a checkpoint to start from."""
    known, fitted = _Known(settings, index, trained), Fitted({}, [])
    for keys, choose in _choices(settings):
        if open_keys := [key for key in keys if settings.get(key) == AUTO]:
            values, reason = choose(known)
            fitted.values.update({key: values[key] for key in open_keys})
            fitted.reasons.extend(filter(None, [reason]))
            known = replace(known, settings=settings.with_values(fitted.values))
    return Fitted(fitted.values, [_describe_input(known), *fitted.reasons])


def _choices(settings: Settings) -> Iterator[tuple[list[str], Callable[[_Known], Choice]]]:
    yield ["model.sized_by"], _sizing
    yield ["model.size"], _size
    yield ["model.zoom", "model.zoom_range"], _zoom
    yield ["model.window"], _window
    yield ["model.shrinks"], _shrinks
    yield ["model.tile"], _tile
    yield ["model.neck.strides", "model.strides"], _strides
    yield ["model.postprocessing.max_per_image"], _limit
    yield prior_keys(settings.model), _priors
    yield ["augment.flip_probability"], _flips
    yield ["loader.mosaic"], _mosaic
    yield ["recipe.lr", "recipe.usual_weight_rms"], _rates


def _sizing(known: _Known) -> Choice:
    if geometry.is_sized_by_pixels(known.index):
        return {"model.sized_by": "pixels"}, "Objects do not grow with their images, so all images get the same zoom."
    return {"model.sized_by": "image"}, None


def _size(known: _Known) -> Choice:
    size = geometry.choose_size(known.framed, math.prod(known.usual_wh), known.settings.fitting.small_object)
    return {"model.size": [*map(max, size, known.usual_wh)] if head_class(known.model).has_fixed_input else size}, None


def _zoom(known: _Known) -> Choice:
    whole = Preprocessing(known.model.size, known.model.resize)
    typical, each = (whole.scale(geometry.known_sizes(index)).min(axis=1) for index in (known.framed, known.index))
    zoom, *zoom_range = (float(f"{factor:.4g}") for factor in (np.median(typical), *np.quantile(each, [0.01, 0.99])))
    return {"model.zoom": zoom, "model.zoom_range": zoom_range}, None


def _window(known: _Known) -> Choice:
    if head_class(known.model).has_fixed_input:
        return {"model.window": [*known.usual_wh]}, None
    least_pixels = math.prod(width_height(known.settings.fitting.window_size or known.usual_wh))
    window = geometry.choose_window(known.objects, width_height(known.model.size), least_pixels)
    return {"model.window": window}, None


def _shrinks(known: _Known) -> Choice:
    shrinks = geometry.choose_shrinks(known.objects, training_wh(known.model))
    reason = f"Some objects are larger than a window, so the model also sees the input shrunk by {shrinks}."
    return {"model.shrinks": shrinks}, reason if shrinks else None


def _tile(known: _Known) -> Choice:
    return {"model.tile": geometry.choose_tile(width_height(known.model.size), training_wh(known.model))}, None


def _strides(known: _Known) -> Choice:
    model, deepest = known.model, known.deepest_stride
    useful = geometry.choose_strides(known.objects_as_seen, training_wh(model))
    wanted = head_class(model).choose_strides(useful, deepest)
    if not model.neck.channels:  # Only a neck can go on past the backbone's last map.
        return {"model.neck.strides": None, "model.strides": sorted({min(stride, deepest) for stride in wanted})}, None
    if model.strides != AUTO:  # The neck's maps start where the backbone's do.
        wanted = [model.strides[0] << level for level in range(len(wanted))]
    finest = min(deepest, (wanted if model.neck.strides in (AUTO, None) else model.neck.strides)[0])
    return {"model.neck.strides": wanted, "model.strides": [s for s in (4, 8, 16, 32) if finest <= s <= deepest]}, None


def _priors(known: _Known) -> Choice:
    settings, objects, count = known.settings, known.objects_as_seen, None
    keys = prior_keys(known.model)
    if known.trained and bool(known.trained.model.neck.channels) == bool(known.model.neck.channels):  # Its head stays.
        kept = {key: known.trained[key] for key in keys}
        settings, count = settings.with_values(kept), len(kept[keys[0]])  # A trained layer has just so many outputs.
        if Coverage.of(settings, known.index).share_uncovered <= MAX_UNCOVERED:
            return kept, "The checkpoint's priors fit these objects, and stay."
        if len(np.unique(objects.shapes, axis=0)) < MAX_ANCHORS:
            return kept, None  # Too few boxes to overrule them.
    values = {key: value for key, value in fit_priors(settings.model, objects, count).items() if key in keys}
    share = 1 - Coverage.of(settings.with_values(values), known.index).share_uncovered
    return values, f"The priors, on maps of stride {[*head_strides(known.model)]}, fit {share:.0%} of the objects."


def _limit(known: _Known) -> Choice:
    most = int(np.diff(known.index.starts).max())
    limit = max(known.settings.fitting.min_detections, LIMIT_MARGIN * most)
    reason = f"An image has up to {counted(most, 'object')}, and gets up to {limit} detections."
    return {"model.postprocessing.max_per_image": limit}, reason


def _flips(known: _Known) -> Choice:
    if pair := mirror_classes(known.index):
        reason = f"No sample is flipped, because '{pair[0]}' and '{pair[1]}' are mirror images."
        return {"augment.flip_probability": 0}, reason
    return {"augment.flip_probability": 0.5}, None


def _mosaic(known: _Known) -> Choice:
    is_costly = np.median(known.index.image_sizes.prod(axis=1)) > MAX_MOSAIC_PIXELS
    return {"loader.mosaic": None if is_costly or known.settings.loader.mixup else 0.5}, None


def _rates(known: _Known) -> Choice:
    """A neck and its head have BatchNorm throughout, so Muon can move them fast if it is gentle with the backbone."""
    if known.settings.recipe.optimizer == "muon" and known.model.neck.channels:
        return {"recipe.lr": 4e-3, "recipe.usual_weight_rms": 0.1}, None
    return {"recipe.lr": 1e-3, "recipe.usual_weight_rms": None}, None


def _describe_input(known: _Known) -> str:
    size, window, tile = (
        "{} x {}".format(*width_height(sides)) if sides else None
        for sides in (known.model.size, training_wh(known.model), known.model.tile)
    )
    return (
        f"The input is {size}{f', in tiles of {tile}' if tile else ''}, in which the small objects are "
        f"{known.objects.small:.0f} pixels across. Training sees {window} at a time."
    )
