"""Darknet's weight files: a short header, then each convolution's numbers as float32."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.layers import DarknetConv


def darknet_tensors(module: nn.Module) -> list[Tensor]:
    """A network's tensors in the order of a weight file."""
    if isinstance(module, DarknetConv):
        names = ("norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight")
        return [module.state_dict()[name] for name in names]
    if isinstance(module, nn.Conv2d):
        return [module.state_dict()[name] for name in ("bias", "weight")]
    return [tensor for child in module.children() for tensor in darknet_tensors(child)]


def read_darknet_floats(path: Path, count: int | None = None) -> np.ndarray:
    """The numbers after the header. The file has no checksum or names, so their `count` is what is checked."""
    if not path.is_file():
        raise DetectorError(f"There is no file {path}.")
    version = np.fromfile(path, "<i4", count=2).tolist()
    if len(version) < 2 or not all(0 <= part < 1000 for part in version):
        raise DetectorError(f"{path} is not a Darknet weight file. A failed download is often a web page.")
    # The header has three version numbers and then the images seen, which take two words from version 0.2 on.
    floats = np.fromfile(path, "<f4")[5 if version >= [0, 2] else 4 :]
    if count not in (None, len(floats)):
        raise DetectorError(
            f"{path} holds {len(floats):,} numbers where {count:,} are expected: it is cut short, or is for another "
            "network or another number of classes."
        )
    return floats


def load_darknet_weights(module: nn.Module, path: Path, count: int | None = None) -> None:
    """Fills a backbone or a whole YOLOv2. `count` is the file's length, if the module is only its start."""
    tensors = darknet_tensors(module)
    lengths = [tensor.numel() for tensor in tensors]
    floats = torch.from_numpy(read_darknet_floats(path, count or sum(lengths)))
    for tensor, values in zip(tensors, floats[: sum(lengths)].split(lengths), strict=True):
        tensor.copy_(values.view(tensor.shape))
