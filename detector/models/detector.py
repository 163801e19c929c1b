"""A detector as the engine sees it: a backbone, perhaps a neck, a head and what surrounds them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.boxes import sizes
from detector.errors import DetectorError
from detector.models.backbones.base import Backbone
from detector.models.scale import Scale
from detector.models.tiles import BOXES_PER_DETECTION, largest_tile, lay_tiles
from detector.preprocessing import LETTERBOX_GREY, SIZE_STEP, Preprocessing, Size, width_height
from detector.ranges import Fraction, PositiveInt
from detector.settings.value import Settings

FeatureShapes = Sequence[Sequence[int]]  # Each feature map's channels, height and width, finest first.
Decoding = Callable[[Tensor], tuple[Tensor, Tensor]]  # From images to their boxes and scores.


MIN_SHRUNK_SIZE = (
    0.6  # In windows. A shrunk input answers only for objects that were at least so long in the one before.
)


@dataclass(frozen=True)
class Postprocessing:
    """Which of the decoded boxes are reported."""

    score_threshold: Fraction
    nms_threshold: Fraction
    max_per_image: PositiveInt
    max_per_class: PositiveInt | None = None  # Counted before NMS.
    clip_first: bool = False  # Clip boxes to the input before NMS, as torchvision does. Caffe and Darknet clip after.
    voters: PositiveInt | None = None  # So many of an image's best boxes refine those that NMS keeps.

    def for_area(self, inputs: float) -> "Postprocessing":
        """With limits that suit an image as large as so many inputs. More voters too would take quadratic time."""
        times = math.ceil(inputs)
        per_class = self.max_per_class and times * self.max_per_class
        return replace(self, max_per_image=times * self.max_per_image, max_per_class=per_class)


class TrainingBoxes(NamedTuple):
    """What a head needs to know to fit its priors."""

    shapes: np.ndarray  # (M, 2): the width and height of each training box, in pixels of the input
    strides: Sequence[int]  # Of the feature maps that the head is given.
    size: tuple[int, int]  # The width and height of the inputs of training.


class Head(nn.Module):
    """Turns a backbone's feature maps into raw outputs, and raw outputs into boxes and scores.

    A constructor takes `feature_shapes` (each map's C, H, W) and `num_classes`, and then the keys under `model.head`.
    Among those, short recipes set `output_std` and `object_prior`.
    """

    shared_outputs = 5  # For each prior or anchor, the outputs that come before those of the classes.
    prior_keys: tuple[str, ...] = ()  # The keys under `model.head` that `fit_priors` gives values for.
    has_fixed_input = False  # Whether its layers suit only the input size that they were made for.

    @classmethod
    def choose_strides(cls, useful: list[int], deepest: int) -> list[int]:
        """The maps to predict from, given those that the objects would use and the backbone's deepest."""
        return useful

    @classmethod
    def fit_priors(cls, boxes: TrainingBoxes, settings: Mapping[str, Any], count: int | None) -> dict[str, Any]:
        """Values for the head's `settings` that fit its priors to the boxes. `count` is how many a cell must have."""
        return {}

    def box_shapes(self) -> Tensor:
        """(K, 2): the distinct widths and heights of its priors or anchors, as fractions of the input."""
        raise NotImplementedError

    def resize_input(self, feature_shapes: FeatureShapes, growth: Sequence[float]) -> None:
        """Prepares for inputs `growth` times as wide and high as those of training, which it must still take too.

        A head with no fixed grid has nothing to do. A fitted model may also give its head maps of any other size.
        """

    def output_layers(self) -> list[nn.Module]:
        """The layers whose size depends on the classes."""
        raise NotImplementedError

    def as_background(self, output: Any, classes: Tensor) -> Any:
        """The same outputs, with the chance of each image's marked `classes` (B, C) counted as that of background.

        Any loss then leaves it open whether a place with no label is empty, or holds an object of such a class.
        """
        raise DetectorError(
            f"The folders of data.root list different classes, which {type(self).__name__} cannot learn from: "
            "it has no `as_background` method."
        )

    def decode(self, output: Any) -> tuple[Tensor, Tensor]:
        """Raw outputs -> boxes (B, N, 4) xyxy as fractions of the input, and scores (B, N, C)."""
        raise NotImplementedError


class Detector(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: Backbone,
        head: Callable[..., Head],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        postprocessing: Postprocessing,
        settings: Settings,
        neck: nn.Module | None = None,
        window: Size | None = None,
        shrinks: Sequence[int] = (),
        scale: Scale | None = None,
    ) -> None:
        """`head` is called with the `feature_shapes` of training and `num_classes`. `settings` go into checkpoints.

        window: the size of the inputs of training, if they are parts of images.
        shrinks: the factors by which the input is also shrunk, to find objects that are larger than a window.
        """
        super().__init__()
        self.backbone, self.neck = backbone, neck or nn.Identity()
        self.trained_wh = self.tile_wh = width_height(window or preprocessing.size)
        self.head = head(feature_shapes=self.feature_shapes(self.trained_wh), num_classes=len(classes))
        self.classes, self.settings = list(classes), settings
        self.preprocessing, self.shrinks, self.scale = preprocessing, shrinks, scale or Scale(preprocessing)
        self.postprocessing = postprocessing
        self.register_buffer("mean", torch.tensor(preprocessing.mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std, dtype=torch.float32), persistent=False)

    def forward(self, images: Tensor) -> Any:
        """(B, H, W, 3) RGB from 0 to 255 -> the head's raw outputs."""
        # The permutation moves nothing: (B, H, W, 3) in memory is channels_last.
        pixels = (images.permute(0, 3, 1, 2) - self.mean[:, None, None]) / self.std[:, None, None]
        return self.head(self.neck(self.backbone(pixels)))

    def candidates(self, images: Tensor, network: Decoding, at_once: bool = False) -> tuple[Tensor, Tensor]:
        """Every box and its scores, as `Head.decode` gives them, for whole inputs. `network` gives them for a tile.

        at_once: whether all tiles go through the network as one batch, and not one after another.
        """
        found, height, width = [self._at_one_scale(images, network, at_once)], *images.shape[1:3]
        for finer, shrink in pairwise([1, *self.shrinks]):
            shrunk = F.avg_pool2d(_padded(images, shrink).permute(0, 3, 1, 2).float(), shrink).permute(0, 2, 3, 1)
            boxes, scores = self._at_one_scale(shrunk, network, at_once)
            boxes = _scaled(boxes, (shrunk.shape[2] * shrink, shrunk.shape[1] * shrink), (width, height))
            in_windows = _scaled(boxes, (width, height), self.trained_wh) / finer
            found.append((boxes, scores * (sizes(in_windows).amax(dim=-1, keepdim=True) > MIN_SHRUNK_SIZE)))
        boxes, scores = found[0] if len(found) == 1 else (torch.cat(each, dim=1) for each in zip(*found, strict=True))
        return boxes.clamp(0, 1) if self.postprocessing.clip_first else boxes, scores

    def _at_one_scale(self, images: Tensor, network: Decoding, at_once: bool) -> tuple[Tensor, Tensor]:
        size = images.shape[2], images.shape[1]
        is_free = isinstance(size[0], torch.SymInt)  # In an exported graph that takes any size, and has no tiles.
        if not is_free and size == self.preprocessing.wh:
            return network(images) if size == self.tile_wh else self._in_tiles(images, self.tile_wh, network, at_once)
        images = _padded(images, SIZE_STEP, at_least=self.trained_wh)
        padded = images.shape[2], images.shape[1]
        is_tiled = self.tile_wh != self.preprocessing.wh
        tile = self.tile_wh if is_tiled else largest_tile(self.trained_wh)
        if is_free or (padded[0] <= tile[0] and padded[1] <= tile[1]):
            boxes, scores = network(images)
        else:
            boxes, scores = self._in_tiles(images, width_height([*map(min, tile, padded)]), network, at_once)
        return _scaled(boxes, padded, size), scores

    def _in_tiles(
        self, images: Tensor, tile_wh: tuple[int, int], network: Decoding, at_once: bool
    ) -> tuple[Tensor, Tensor]:
        size = images.shape[2], images.shape[1]
        tiles = lay_tiles(size, tile_wh, overlap=self.trained_wh)  # No object was learnt that is any larger.
        most = BOXES_PER_DETECTION * self.postprocessing.max_per_image
        parts = [tile.cut(images) for tile in tiles]
        found: Any = map(network, parts)
        if at_once:
            found = zip(*(joined.unflatten(0, (len(tiles), -1)) for joined in network(torch.cat(parts))), strict=True)
        boxes, scores = zip(
            *(tile.to_input(own, size, most) for tile, own in zip(tiles, found, strict=True)), strict=True
        )
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    @property
    def usual_preprocessing(self) -> Preprocessing:
        """For whatever cannot try both scales on an image, as an exported graph cannot."""
        return replace(self.preprocessing, zoom=self.scale.zoom if self.scale.usual == "pixels" else None)

    def feature_shapes(self, size: Size) -> list[tuple[int, ...]]:
        return self.backbone.feature_shapes(size, then=self.neck)

    def prior_sizes(self) -> Tensor:
        """(K, 2): the distinct widths and heights of the priors or anchors, in pixels of the input."""
        return self.head.box_shapes() * torch.tensor(self.tile_wh)

    def resize_input(self, size: Size, tile: Size | None = None) -> None:
        """Runs the same weights on inputs of this size from now on, in tiles if they are larger than `tile`."""
        self.preprocessing = replace(self.preprocessing, size=size)
        tile_wh = width_height([*map(min, width_height(size), width_height(tile or size))])
        if self.preprocessing.resize == "fit" and (tile_wh != width_height(size) or self.head.has_fixed_input):
            self.preprocessing = replace(self.preprocessing, resize="letterbox")  # An export needs one size for these.
        if tile_wh != self.tile_wh:
            self.tile_wh = tile_wh
            growth = [new / old for new, old in zip(tile_wh, self.trained_wh, strict=True)]
            self.head.resize_input(self.feature_shapes(tile_wh), growth)

    def place(self, device: torch.device) -> "Detector":
        """Moves the model to a device, in the memory layout that convolutions run fastest in."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _padded(images: Tensor, multiple: int, at_least: tuple[int, int] = (1, 1)) -> Tensor:
    """Adds grey to the right of images (B, H, W, 3) and below them."""
    right: Any
    below: Any
    right, below = (
        torch.sym_max((side + multiple - 1) // multiple * multiple, least) - side
        for side, least in zip((images.shape[2], images.shape[1]), at_least, strict=True)
    )
    return F.pad(images, (0, 0, 0, right, 0, below), value=LETTERBOX_GREY)


def _scaled(boxes: Tensor, times: Sequence[int], over: Sequence[int]) -> Tensor:
    """Multiplies xyxy boxes by one width and height, and divides by another. Both may be free in an exported graph."""
    numerators, denominators = (torch.stack([boxes.new_full((), side) for side in wh] * 2) for wh in (times, over))
    return boxes * (numerators / denominators)
