"""Faster 3x3 convolutions for inference on a CPU, by Winograd's F(4x4, 3x3).

Each 6x6 tile of input gives 4x4 of output for 36 multiplications a channel pair, where the direct way takes 144.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# Below these, transforming the tiles costs what the fewer multiplications save.
MIN_CHANNELS, MIN_SIDE = 128, 32
TILES_AT_ONCE = 400  # So that the work stays in the cache. That is too little to share among many threads.
MAX_THREADS = 8

# One axis of each transform, for the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT = [
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
]  # fmt: skip
_KERNEL_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def _on_both_axes(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


INPUT, KERNEL, OUTPUT = _on_both_axes(_INPUT), _on_both_axes(_KERNEL_TIMES_24) / 24**2, _on_both_axes(_OUTPUT)


class WinogradConvolutions(TorchFunctionMode):
    """Within it, the convolutions that gain are done this way. It remembers kernels, so weights must not change."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Tensor, Tensor] = {}

    @staticmethod
    def suits(device: torch.device) -> bool:
        return device.type == "cpu" and torch.get_num_threads() <= MAX_THREADS

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7:
            features, weight, bias, *settings = args
            large = features.shape[1] >= MIN_CHANNELS and min(features.shape[2:]) >= MIN_SIDE
            plain = weight.shape[2:] == (3, 3) and settings == [(1, 1), (1, 1), (1, 1), 1]
            if large and plain and isinstance(weight, torch.nn.Parameter):
                if weight not in self.kernels:
                    self.kernels[weight] = (KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(
                        36, -1, len(weight)
                    )
                return _convolve(features, self.kernels[weight], bias)
        return function(*args, **kwargs or {})


def _convolve(features: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """features (B, C, H, W) and a transformed kernel (36, C, K) -> (B, K, H, W), channels_last."""
    batch, channels, height, width = features.shape
    rows, columns, outputs = -(-height // 4), -(-width // 4), kernel.shape[2]
    padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 4, 5, 1, 2, 3)  # (B, 6, 6, rows, columns, C)
    result, band = features.new_empty(batch, rows, 4, columns, 4, outputs), max(TILES_AT_ONCE // columns, 1)
    for image_tiles, image_result in zip(tiles, result, strict=True):
        for source, destination in zip(image_tiles.split(band, dim=2), image_result.split(band), strict=True):
            products = torch.bmm((INPUT @ source.reshape(36, -1)).view(36, -1, channels), kernel)
            blocks = (OUTPUT @ products.view(36, -1)).view(4, 4, -1, columns, outputs).permute(2, 0, 3, 1, 4)
            torch.add(blocks, 0 if bias is None else bias, out=destination)
    return result.view(batch, 4 * rows, 4 * columns, outputs)[:, :height, :width].permute(0, 3, 1, 2)
