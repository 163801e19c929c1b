"""The network that a Darknet .cfg describes, up to its last convolution, which is the head's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.backbones.darknet import DarknetBackbone
from detector.models.layers import DarknetConv, reorg

Layer = dict[str, Any]  # Its `type`, and the keys of its section.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": nn.ReLU,
    "linear": nn.Identity,
}


class CfgNet(DarknetBackbone):
    """layers: convolutional, maxpool, reorg and route, as `convert` reads them. A route counts from the first."""

    def __init__(self, layers: list[Layer], strides: Sequence[int]) -> None:
        super().__init__()
        if not layers:
            raise DetectorError("backbone=cfg comes from `detector convert cfg=FILE`. Start from its checkpoint.")
        self.description, self.layers = layers, nn.ModuleList()
        self.routed = {source for layer in layers for source in layer.get("layers", ())}
        channels = [3]  # The input's, and then each layer's.
        for layer in layers:
            self.layers.append(_module(layer, channels[-1]))
            if layer["type"] == "route":
                channels.append(sum(channels[source + 1] for source in layer["layers"]))
            else:
                folding = layer["stride"] ** 2 if layer["type"] == "reorg" else 1
                channels.append(layer.get("filters", channels[-1] * folding))

    def forward(self, images: Tensor) -> list[Tensor]:
        features = images
        kept: dict[int, Tensor] = {}
        for number, (layer, module) in enumerate(zip(self.description, self.layers, strict=True)):
            if layer["type"] == "route":
                features = torch.cat([kept[source] for source in layer["layers"]], dim=1)
            elif layer["type"] == "reorg":
                features = reorg(features, layer["stride"]).contiguous(memory_format=torch.channels_last)
            else:
                features = module(features)
            if number in self.routed:
                kept[number] = features
        return [features]

    def split_stages(self) -> Sequence[nn.Module]:
        """A stage starts wherever the map shrinks."""
        stages = [nn.ModuleList()]
        for layer, module in zip(self.description, self.layers, strict=True):
            if layer.get("stride", 1) > 1 and len(stages[-1]):
                stages.append(nn.ModuleList())
            stages[-1].append(module)
        return stages


def _module(layer: Layer, in_channels: int) -> nn.Module:
    if layer["type"] == "maxpool":
        size, stride = layer["size"], layer["stride"]
        if size == stride == 2:
            return nn.MaxPool2d(2, ceil_mode=True)
        # Darknet pads by one less than the size, with the odd pixel on the right and below.
        padding = nn.ConstantPad2d(((size - 1) // 2, size // 2) * 2, -torch.inf)
        return nn.Sequential(padding, nn.MaxPool2d(size, stride))
    if layer["type"] != "convolutional":
        return nn.Identity()
    shape = in_channels, layer["filters"], layer["size"], layer["stride"], layer["padding"]
    activation = ACTIVATIONS[layer["activation"]]()
    if not layer["batch_normalize"]:
        return nn.Sequential(nn.Conv2d(*shape), activation)
    block = DarknetConv(*shape)
    block.activation = activation
    return block
