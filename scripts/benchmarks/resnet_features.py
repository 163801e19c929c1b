"""ResNet-18 as a backbone of torchvision's SSD. It stands alone, so that the peer's command imports none of ours."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

EXTRAS = [(256, 256, 512, 2), (512, 128, 256, 2), (256, 128, 256, 1), (256, 128, 256, 1)]  # Channels, then stride.


class ResNetFeatures(nn.Module):
    def __init__(self, resnet: Any) -> None:
        super().__init__()
        stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1, resnet.layer2)
        self.stages = nn.ModuleList([stem, resnet.layer3])
        for wide_in, narrow, wide, stride in EXTRAS:
            first, second = nn.Conv2d(wide_in, narrow, 1), nn.Conv2d(narrow, wide, 3, stride, stride - 1)
            self.stages.append(nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True)))

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        maps = {str(level): (features := stage(features)) for level, stage in enumerate(self.stages)}
        return maps | {"0": 20 * F.normalize(maps["0"])}
