"""VGG-16 as SSD uses it.

See "Base network" in section 3 of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.backbones.base import StagedBackbone
from detector.models.layers import RescalableConv
from detector.models.weights.files import hub_weights, read_state_dict

# Where the convolutions stand in the layer lists of published weight files. The last two are conv6 and conv7.
CONV_POSITIONS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28, 31, 33)
CAFFE_MEAN = (123.0, 117.0, 104.0)


class VGG16(StagedBackbone):
    """Gives conv4_3 at stride 8 and conv7 at stride 16.

    The classifier's fc6 and fc7 become the convolutions conv6 and conv7. pool5 no longer halves the map, and conv6 is
    dilated to make up for it. pool3 rounds up, which takes a 300-pixel input to 38 cells and not 37.
    """

    deepest_stride = 16

    def __init__(self, strides: Sequence[int]) -> None:
        stages: dict[int, nn.Module] = {
            1: nn.Sequential(*_convolutions(3, 64, 64)),
            2: nn.Sequential(*_pool(), *_convolutions(64, 128, 128)),
            4: nn.Sequential(*_pool(), *_convolutions(128, 256, 256, 256)),
            8: nn.Sequential(*_pool(ceil_mode=True), *_convolutions(256, 512, 512, 512), nn.ReLU(inplace=True)),
            16: nn.Sequential(
                nn.MaxPool2d(2),
                *_convolutions(512, 512, 512, 512),
                *_pool(kernel=3, stride=1),
                RescalableConv(512, 1024, 3, padding=6, dilation=6),
                nn.ReLU(inplace=True),
                RescalableConv(1024, 1024, 1),
                nn.ReLU(inplace=True),
            ),
        }
        super().__init__(stages, strides)
        for conv in self.convolutions():
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            nn.init.zeros_(conv.get_parameter("bias"))

    def load_pretrained(self, path: Path | None) -> None:
        """Reads timm's or torchvision's classifier, or ssd.pytorch's vgg16_reducedfc.pth."""
        path = path or hub_weights("timm/vgg16.tv_in1k")
        try:
            self.load_layers(read_state_dict(path))
        except (KeyError, RuntimeError) as error:
            raise DetectorError(f"{path} does not hold VGG-16's weights: {error}") from error

    def load_layers(self, state: dict[str, Tensor]) -> None:
        if "0.weight" in state:  # Layers named by position come from Caffe, and were trained on unscaled pixels.
            self.mean, self.std = CAFFE_MEAN, (1.0, 1.0, 1.0)
        else:
            state = _as_in_caffe(state)
        for conv, position in zip(self.convolutions(), CONV_POSITIONS, strict=False):
            conv.load_state_dict({kind: state[f"{position}.{kind}"] for kind in ("weight", "bias")})


def _convolutions(*channels: int) -> list[nn.Module]:
    """Returns 3x3 convolutions with ReLUs between them. The last one's ReLU comes with the pooling."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(channels):
        layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU(inplace=True)]
    return layers[:-1]


def _pool(kernel: int = 2, stride: int = 2, ceil_mode: bool = False) -> list[nn.Module]:
    """Max-pooling, and the ReLU that the paper has before it. They commute, and this way the ReLU has less to do."""
    return [nn.MaxPool2d(kernel, stride, (kernel - 1) // 2, ceil_mode=ceil_mode), nn.ReLU(inplace=True)]


def _as_in_caffe(classifier: dict[str, Tensor]) -> dict[str, Tensor]:
    """Names a classifier's layers by their positions, and makes conv6 and conv7.

    Those two are subsampled from fc6 and fc7: every 4th channel, and every 3rd row and column of fc6's 7x7 kernel.
    """
    from_timm = "pre_logits.fc1.weight" in classifier
    fc6, fc7 = ("pre_logits.fc1", "pre_logits.fc2") if from_timm else ("classifier.0", "classifier.3")
    return {name.removeprefix("features."): tensor for name, tensor in classifier.items()} | {
        "31.weight": classifier[f"{fc6}.weight"].view(4096, 512, 7, 7)[::4, :, ::3, ::3],
        "31.bias": classifier[f"{fc6}.bias"][::4],
        "33.weight": classifier[f"{fc7}.weight"].view(4096, 4096, 1, 1)[::4, ::4],
        "33.bias": classifier[f"{fc7}.bias"][::4],
    }
