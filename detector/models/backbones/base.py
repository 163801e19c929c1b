"""What every backbone offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.preprocessing import Color, Size, width_height


class Backbone(nn.Module):
    """Maps normalised (B, 3, H, W) images to one feature map for each stride that it was asked for, finest first.

    A map's stride is the number of input pixels between the centres of its cells.
    """

    # The input that the weights expect, on RGB from 0 to 255. Loading weights may change it.
    mean: Color = (123.675, 116.28, 103.53)
    std: Color = (58.395, 57.12, 57.375)
    deepest_stride = 32
    frozen_stages = 0
    frozen_norms = False

    def load_pretrained(self, path: Path | None) -> None:
        """Loads ImageNet weights from a file, or given None, from where they are published."""
        raise DetectorError(f"{type(self).__name__} has no pretrained weights. Set backbone.weights=null.")

    def split_stages(self) -> Sequence[nn.Module]:
        """Returns the layers in order, in the groups that are frozen together."""
        return list(self.children())

    def freeze(self, stages: int, norms: bool = False) -> None:
        """Stops the first stages from learning, BatchNorm statistics included; with `norms`, every BatchNorm too."""
        available = self.split_stages()
        if not 0 <= stages <= len(available):
            raise DetectorError(f"frozen_stages must be from 0 to {len(available)} here, not {stages}.")
        self.frozen_stages, self.frozen_norms = stages, norms
        for part in self._frozen_parts():
            part.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    def _frozen_parts(self) -> list[nn.Module]:
        norms = [layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm)]
        return [*self.split_stages()[: self.frozen_stages], *(norms if self.frozen_norms else [])]

    @torch.no_grad()
    def feature_shapes(self, size: Size, then: nn.Module | None = None) -> list[tuple[int, ...]]:
        """Returns the (C, H, W) of each feature map for an input of this size; with `then`, after that module too."""
        network, was_training = nn.Sequential(self, then or nn.Identity()), self.training
        # An empty batch has shapes, and costs nothing.
        no_images = next(self.parameters()).new_zeros(0, 3, *width_height(size)[::-1])
        try:
            return [tuple(feature.shape[1:]) for feature in network.eval()(no_images)]
        except RuntimeError as error:
            raise DetectorError(f"{type(self).__name__} cannot take inputs of size {size}: {error}") from error
        finally:
            network.train(was_training)


class StagedBackbone(Backbone):
    """A chain of stages, given by the stride that each ends at. Those past the last wanted stride are dropped."""

    def __init__(self, stages: dict[int, nn.Module], strides: Sequence[int]) -> None:
        super().__init__()
        self.taps = stage_indices(type(self).__name__, list(stages), strides)  # The stages whose outputs are given.
        self.stages = nn.ModuleList(list(stages.values())[: self.taps[-1] + 1])

    def forward(self, images: Tensor) -> list[Tensor]:
        features, feature_map = [], images
        for index, stage in enumerate(self.stages):
            feature_map = stage(feature_map)
            if index in self.taps:
                features.append(feature_map)
        return features

    def split_stages(self) -> Sequence[nn.Module]:
        return list(self.stages)

    def convolutions(self) -> list[nn.Conv2d]:
        return [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]


def stage_indices(name: str, available: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Returns the index of each `wanted` stride among those that the backbone `name` has."""
    if not wanted or not set(wanted) <= set(available):
        raise DetectorError(
            f"The detector needs feature maps at strides {list(wanted)}, but {name} has {list(available)}. "
            "Choose another backbone."
        )
    return sorted(available.index(stride) for stride in wanted)
