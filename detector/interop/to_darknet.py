"""YOLOv2 as Darknet's .cfg, .weights and .names."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from detector.errors import DetectorError
from detector.models.backbones.cfg import CfgNet, Layer
from detector.models.backbones.darknet import Darknet19, TinyNet
from detector.models.detector import Detector
from detector.models.layers import DarknetConv
from detector.models.pyramid.neck import TopDownNeck
from detector.models.weights.darknet import darknet_tensors
from detector.models.yolov2.head import YoloHead
from detector.runtime.files import write_whole

HEADER = np.array([0, 2, 0, 0, 0], "<i4")  # Version 0.2.0, then a 64-bit count of images seen.
Section = tuple[str, dict[str, Any]]


def export_darknet(model: Detector, folder: Path) -> list[Path]:
    sections = _sections(model)
    text = "\n".join(f"[{kind}]\n" + "".join(f"{k}={v}\n" for k, v in keys.items()) for kind, keys in sections)
    floats = [tensor.flatten().numpy().astype("<f4") for tensor in darknet_tensors(model)]
    contents = {
        folder / "model.cfg": text.encode(),
        folder / "model.weights": b"".join(array.tobytes() for array in (HEADER, *floats)),
        folder / "model.names": "".join(f"{' '.join(name.splitlines())}\n" for name in model.classes).encode(),
    }
    for path, content in contents.items():
        write_whole(path, content)
    return list(contents)


def _sections(model: Detector) -> list[Section]:
    backbone, head, (width, height) = model.backbone, model.head, model.preprocessing.wh
    if not isinstance(head, YoloHead) or not isinstance(backbone, Darknet19 | TinyNet | CfgNet):
        raise DetectorError(
            "Only YOLOv2 on backbone=darknet19 or tiny, or from a .cfg, has a Darknet form. Use format=onnx."
        )
    if model.shrinks or model.scale.usual == "pixels":
        raise DetectorError(
            "Darknet runs one input of one size, and so would lose objects that this model finds with model.shrinks "
            "or model.scale=pixels. Use format=onnx."
        )
    if isinstance(backbone, CfgNet):
        layers = [_cfg_section(layer) for layer in backbone.description]
        taps = [len(layers) - 1]
    else:
        layers = _layers(backbone)
        taps = [len(_layers(backbone.stages[: stage + 1])) - 1 for stage in backbone.taps]
    if isinstance(model.neck, TopDownNeck):
        _add_neck(layers, model.neck, taps)
    layers += _layers(head.trunk)
    if head.has_passthrough:
        layers += [_route(layers, taps[0]), *_layers(head.passthrough), ("reorg", {"stride": 2})]
        layers += [("route", {"layers": "-1,-4"}), *_layers(head.merge)]
    layers += _layers(head.predictor)
    anchors = model.settings.model.head.anchors
    sizes = ", ".join(f"{float(width)},{float(height)}" for width, height in anchors)
    region = {"anchors": sizes, "classes": len(model.classes), "num": len(anchors)}
    net = {"batch": 1, "subdivisions": 1, "width": width, "height": height, "channels": 3}
    return [("net", net), *layers, ("region", region | {"coords": 4, "softmax": 1, "bias_match": 1})]


def _add_neck(layers: list[Section], neck: TopDownNeck, taps: list[int]) -> None:
    if len(neck.smoothers) + len(neck.extras) > 1:
        raise DetectorError("A neck has a Darknet form only if it gives one map. Use format=onnx.")
    ends = []  # Of each lateral. They come in the order of the weights, and then are summed from the coarsest down.
    for lateral, tap in zip(neck.laterals, taps, strict=True):
        layers += [_route(layers, tap), *_layers(lateral)]
        ends.append(len(layers) - 1)
    for end in reversed(ends[:-1]):
        layers += [("upsample", {"stride": 2}), ("shortcut", {"from": end - len(layers) - 1, "activation": "linear"})]
    layers += _layers(neck.smoothers)


def _cfg_section(layer: Layer) -> Section:
    keys = {key: ",".join(map(str, value)) if key == "layers" else value for key, value in layer.items()}
    return keys.pop("type"), keys


def _route(layers: list[Section], earlier: int) -> Section:
    return "route", {"layers": earlier - len(layers)}  # It names a layer by how far back it is.


def _layers(module: nn.Module) -> list[Section]:
    if isinstance(module, nn.MaxPool2d):
        return [("maxpool", {"size": module.kernel_size, "stride": module.stride})]
    conv = module.conv if isinstance(module, DarknetConv) else module
    if not isinstance(conv, nn.Conv2d):
        return [layer for child in module.children() for layer in _layers(child)]
    shape = {"filters": conv.out_channels, "size": conv.kernel_size[0], "stride": conv.stride[0], "pad": 1}
    if conv is module:
        return [("convolutional", shape | {"activation": "linear"})]
    return [("convolutional", {"batch_normalize": 1} | shape | {"activation": "leaky"})]
