"""A top-down neck, which gives the fine feature maps what the deep ones know. It is in neither detector's paper.

See Lin et al., "Feature Pyramid Networks for Object Detection", CVPR 2017, arXiv:1612.03144.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from detector.errors import DetectorError
from detector.models.layers import DarknetConv


class TopDownNeck(nn.Module):
    """Takes a backbone's maps, finest first, and gives one map of `channels` for each of `strides`.

    in_strides, in_channels: those of the backbone's maps.
    strides: they may go on past the backbone's last.
    """

    def __init__(
        self, in_strides: Sequence[int], in_channels: Sequence[int], strides: Sequence[int], channels: int
    ) -> None:
        super().__init__()
        levels = [*in_strides, *(stride for stride in strides if stride > in_strides[-1])]
        doubling = [levels[0] << n for n in range(len(levels))]
        if levels != doubling or not strides or list(strides) != levels[: len(strides)]:
            raise DetectorError(
                f"model.strides and model.neck.strides must start at the same stride, and double from one to the next, "
                f"unlike {list(in_strides)} and {list(strides)}."
            )
        self.laterals = nn.ModuleList(DarknetConv(width, channels, 1) for width in in_channels)
        self.smoothers = nn.ModuleList(DarknetConv(channels, channels, 3) for _ in in_strides[: len(strides)])
        self.extras = nn.ModuleList(DarknetConv(channels, channels, 3, stride=2) for _ in strides[len(in_strides) :])

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        # 1. From the coarsest map down, add each to the next finer one.
        maps = [lateral(feature) for lateral, feature in zip(self.laterals, features, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + F.interpolate(maps[level + 1], maps[level].shape[2:])
        # 2. Smooth the sums that are wanted, and go on to coarser maps than the backbone has.
        maps = [smoother(summed) for smoother, summed in zip(self.smoothers, maps, strict=False)]
        for extra in self.extras:
            maps.append(extra(maps[-1]))
        return maps
