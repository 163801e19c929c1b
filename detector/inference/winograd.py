"""Faster 3x3 convolutions for inference on a CPU."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Below these, transforming the tiles and the kernel costs what the fewer multiplications save.
MIN_CHANNELS, MIN_SIDE = 64, 32


class _Winograd(TorchFunctionMode):
    """Sends large, plain 3x3 convolutions to NNPACK, which torch ships but does not choose by itself.

    Its Winograd algorithm needs a fifth of the multiplications. It wins only on one image at a time.
    """

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d and len(args) == 7:
            features, weight, bias, *settings = args
            large = features.shape[1] >= MIN_CHANNELS and min(features.shape[2:]) >= MIN_SIDE
            if large and len(features) == 1 and weight.shape[2:] == (3, 3) and settings == [(1, 1), (1, 1), (1, 1), 1]:
                return torch._nnpack_spatial_convolution(features.contiguous(), weight.contiguous(), bias, [1, 1])
        return function(*args, **kwargs or {})


def fast_convolutions(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """NNPACK has no AVX-512 code, so it is used only where AVX2 is the best that torch has either."""
    suited = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2" and torch._nnpack_available()
    return _Winograd() if suited else contextlib.nullcontext()
