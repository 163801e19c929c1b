"""Faster 3x3 convolutions on a CPU, by Winograd's F(4x4, 3x3).

Each 6x6 tile of input gives 4x4 of output for 36 multiplications a channel pair, where the direct way takes 144.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

# Below these, transforming the tiles costs what the fewer multiplications save.
MIN_CHANNELS, MIN_SIDE, MIN_PIXELS = 128, 10, 1024
TILES_AT_ONCE = 400  # So that the work stays in the cache.
MAX_THREADS = 8  # That is too little work to share among more.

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


def winograd_suits(device: torch.device, precision: torch.dtype) -> bool:
    """Says whether Winograd's method is both fast and accurate here. Its transforms need all of fp32's bits."""
    return device.type == "cpu" and precision == torch.float32 and torch.get_num_threads() <= MAX_THREADS


def fastest_convolutions(device: torch.device, precision: torch.dtype) -> AbstractContextManager[Any]:
    return WinogradConvolutions() if winograd_suits(device, precision) else nullcontext()


class WinogradConvolutions(TorchFunctionMode):
    """A context in which every 3x3 convolution that is large enough to gain uses Winograd's method.

    While gradients are off it caches the transformed kernels, so the weights must then not change.
    """

    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[Tensor, Tensor] = {}

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7:
            features, weight, bias, *settings = args
            plain = weight.shape[2:] == (3, 3) and settings == [(1, 1), (1, 1), (1, 1), 1]
            if plain and isinstance(weight, torch.nn.Parameter) and _gains(features, weight):
                if torch.is_grad_enabled():
                    return _Convolution.apply(features, weight, bias)
                if weight not in self.kernels:
                    self.kernels[weight] = _transform_kernel(weight)
                return _convolve(features, self.kernels[weight], bias)
        return function(*args, **kwargs or {})


def _gains(features: Tensor, weight: Tensor) -> bool:
    batch, _, height, width = features.shape
    large = min(height, width) >= MIN_SIDE and batch * height * width >= MIN_PIXELS
    return large and min(weight.shape[:2]) >= MIN_CHANNELS


class _Convolution(torch.autograd.Function):
    """A convolution whose two gradients, being convolutions too, also use Winograd's method."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(features, weight)
        return _convolve(features, _transform_kernel(weight), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        features, weight = ctx.saved_tensors
        of_features, of_weight, of_bias = ctx.needs_input_grad
        return (
            _convolve(gradient, _transform_kernel(weight.flip(2, 3)).mT) if of_features else None,
            _weight_gradient(features, gradient) if of_weight else None,
            gradient.sum(dim=(0, 2, 3)) if of_bias else None,
        )


def _transform_kernel(weight: Tensor) -> Tensor:
    """(K, C, 3, 3) -> (36, C, K)."""
    return (KERNEL @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, len(weight), -1).mT


def _convolve(features: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """features (B, C, H, W) and a transformed kernel (36, C, K) -> (B, K, H, W), channels_last."""
    batch, _, height, width = features.shape
    result = features.new_empty(batch, height + -height % 4, width + -width % 4, kernel.shape[2])
    for source, destination in zip(_tiles(_padded(features, 1), 6), _tiles(result, 4), strict=True):
        products = torch.bmm(_transform(INPUT, source), kernel)
        torch.add((OUTPUT @ products.view(36, -1)).view_as(destination), 0 if bias is None else bias, out=destination)
    # Autograd forbids changing a Function's output in place if it is a view, and a ReLU will.
    return result[:, :height, :width].permute(0, 3, 1, 2).detach()


def _weight_gradient(features: Tensor, gradient: Tensor) -> Tensor:
    """A convolution's input (B, C, H, W) and its output's gradient (B, K, H, W) -> (K, C, 3, 3)."""
    total = features.new_zeros(36, gradient.shape[1], features.shape[1])
    for inputs, outputs in zip(_tiles(_padded(features, 1), 6), _tiles(_padded(gradient, 0), 4), strict=True):
        total.baddbmm_(_transform(OUTPUT.T, outputs).mT, _transform(INPUT, inputs))
    return (KERNEL.T @ total.view(36, -1)).view(3, 3, *total.shape[1:]).permute(2, 3, 0, 1)


def _padded(features: Tensor, border: int) -> Tensor:
    """(B, C, H, W) -> (B, H', W', C): filled out to whole tiles, with a border around them."""
    height, width = features.shape[2:]
    return F.pad(features.permute(0, 2, 3, 1), (0, 0, border, border + -width % 4, border, border + -height % 4))


def _tiles(pixels: Tensor, side: int) -> Iterator[Tensor]:
    """(B, H, W, C) -> views (side, side, images, rows, columns, C): several small images, or a band of a large one."""
    tiles = pixels.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    rows, columns = tiles.shape[3:5]
    for images in tiles.split(max(TILES_AT_ONCE // (rows * columns), 1), dim=2):
        yield from images.split(max(TILES_AT_ONCE // columns, 1), dim=3)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """One view from `_tiles` -> (36, tiles, C)."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(36, -1, tiles.shape[-1])
