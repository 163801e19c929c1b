"""A copy of a model that only predicts, and does so faster on a CPU."""

import copy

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


def freeze(model: Detector, precision: torch.dtype) -> Detector:
    """Folds BatchNorms and activations into their convolutions, and lays each kernel out for oneDNN only once."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}  # Nothing here changes one.
    frozen = copy.deepcopy(model, shared)
    for parent in list(frozen.modules()):
        is_chain = isinstance(parent, nn.Sequential) or type(parent).__module__.removeprefix("timm.") in CHAINS
        names = [name for name, _ in parent.named_children()]
        for place, name in enumerate(names):
            conv = getattr(parent, name)
            is_plain = type(conv) in (nn.Conv2d, RescalableConv) and conv.padding_mode == "zeros"
            if is_plain and not isinstance(conv.padding, str):
                conv, activation = _take_over(conv, parent, names[place + 1 :] if is_chain else [])
                conv.forward = _PackedConvolution(conv, activation, precision)  # type: ignore[method-assign,assignment]
                setattr(parent, name, conv)
    return frozen


def _take_over(conv: nn.Conv2d, parent: nn.Module, following: list[str]) -> tuple[nn.Conv2d, nn.Module | None]:
    """Removes the BatchNorm and the activation that follow a convolution. Returns it with the first folded in."""
    # Elsewhere a shortcut may be added between the BatchNorm and the activation.
    for name in following[: 2 if isinstance(parent, nn.Sequential) else 1]:
        layer = getattr(parent, name)
        if type(layer).__name__ in ("BatchNorm2d", "BatchNormAct2d") and layer.track_running_stats:
            conv, layer = fuse_conv_bn_eval(conv, layer), getattr(layer, "act", nn.Identity())  # timm's hold theirs.
            setattr(parent, name, layer)
        if type(layer) in ONEDNN_NAMES:
            setattr(parent, name, nn.Identity())
            return conv, layer
        if type(layer) is not nn.Identity:
            break
    return conv, None


class _PackedConvolution:
    """It calls the two operators that torch.compile does when it freezes a model, without the minute of compiling."""

    def __init__(self, conv: nn.Conv2d, activation: nn.Module | None, precision: torch.dtype) -> None:
        self.weight, self.precision, self.is_packed = conv.weight, precision, False
        self.bias = None if conv.bias is None else conv.bias.detach().to(precision)
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        slope = [activation.negative_slope] if isinstance(activation, nn.LeakyReLU) else []
        self.activation = ONEDNN_NAMES.get(type(activation), "none"), slope, ""

    def __call__(self, features: Tensor) -> Tensor:
        if not self.is_packed:  # The best layout depends on the input's shape.
            weight = self.weight.detach().to(self.precision)
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, features.shape)
            self.is_packed = True
        convolve = torch.ops.mkldnn._convolution_pointwise
        return convolve(features.to(self.precision), self.weight, self.bias, *self.geometry, *self.activation)
