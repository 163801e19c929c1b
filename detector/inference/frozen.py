"""A copy of a model that only predicts, and does so faster on a CPU."""

import copy
from collections.abc import Iterator
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from detector.models.detector import Detector
from detector.models.layers import RescalableConv
from detector.runtime.devices import choose_precision

# In these and in nn.Sequential, each layer feeds the one that is declared next, and no other.
CHAINS = (
    "models.resnet",
    "models.mobilenetv3",
    "models.efficientnet",
    "models._efficientnet_blocks",
    "layers.conv_bn_act",
)
KEPT_SHAPES = 8  # A head that all maps share meets several in one pass.
ONEDNN_NAMES: dict[type, str] = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.Hardswish: "hardswish",
    nn.SiLU: "swish",
}


def can_freeze(device: torch.device, precision: torch.dtype) -> bool:
    """Whether oneDNN has kernels of its own for this processor and precision."""
    is_native = device.type == "cpu" and precision in (torch.float32, choose_precision(device))
    return is_native and torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2", False)


def fold_norms(model: Detector) -> Detector:
    """A copy in which each BatchNorm that directly follows a convolution has become part of its weights."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}  # Nothing here changes one.
    folded = copy.deepcopy(model, shared)
    for parent, name, following in _convolutions(folded):
        norm = getattr(parent, following[0]) if following else None
        if norm is not None and type(norm).__name__ in ("BatchNorm2d", "BatchNormAct2d") and norm.track_running_stats:
            setattr(parent, name, fuse_conv_bn_eval(getattr(parent, name), norm))
            setattr(parent, following[0], getattr(norm, "act", nn.Identity()))  # timm's hold their activation.
    return folded


def freeze(model: Detector, precision: torch.dtype) -> Detector:
    """Also lets each convolution apply its activation, and lays its kernel out for oneDNN once, not at every call."""
    frozen = fold_norms(model)
    for parent, name, following in _convolutions(frozen):
        # Elsewhere a shortcut may be added between the BatchNorm's place and the activation.
        candidates = following[: 2 if isinstance(parent, nn.Sequential) else 1]
        after = next((each for each in candidates if type(getattr(parent, each)) is not nn.Identity), None)
        activation = None
        if after and type(getattr(parent, after)) in ONEDNN_NAMES:
            activation = getattr(parent, after)
            setattr(parent, after, nn.Identity())
        conv = getattr(parent, name)
        conv.forward = _PackedConvolution(conv, activation, precision)
    return frozen


def _convolutions(model: Detector) -> Iterator[tuple[nn.Module, str, list[str]]]:
    """Each plain convolution's parent, its name there, and the names of the layers that are known to follow it."""
    for parent in list(model.modules()):
        is_chain = isinstance(parent, nn.Sequential) or type(parent).__module__.removeprefix("timm.") in CHAINS
        names = [name for name, layer in parent._modules.items() if layer is not None]
        for place, name in enumerate(names):
            conv = getattr(parent, name)
            is_plain = type(conv) in (nn.Conv2d, RescalableConv) and conv.padding_mode == "zeros"
            if is_plain and not isinstance(conv.padding, str):
                yield parent, name, names[place + 1 :] if is_chain else []


class _PackedConvolution:
    """It calls the two operators that torch.compile does when it freezes a model, without the minute of compiling."""

    def __init__(self, conv: nn.Conv2d, activation: nn.Module | None, precision: torch.dtype) -> None:
        weight, self.precision = conv.weight.detach().to(precision), precision
        self.bias = None if conv.bias is None else conv.bias.detach().to(precision)
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        slope = [activation.negative_slope] if isinstance(activation, nn.LeakyReLU) else []
        self.activation = ONEDNN_NAMES.get(type(activation), "none"), slope, ""
        # The best layout depends on the input's shape, and a kernel in another one can take twenty times as long.
        pack = partial(torch.ops.mkldnn._reorder_convolution_weight, weight, *self.geometry)
        self.packed_for = lru_cache(maxsize=KEPT_SHAPES)(pack)

    def __call__(self, features: Tensor) -> Tensor:
        convolve, weight = torch.ops.mkldnn._convolution_pointwise, self.packed_for(features.shape)
        return convolve(features.to(self.precision), weight, self.bias, *self.geometry, *self.activation)
