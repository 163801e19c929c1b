"""Darknet's .weights as a model."""

from pathlib import Path

from detector.errors import DetectorError
from detector.interop.cfg import Cfg
from detector.interop.common import class_names, paper_settings, published_data
from detector.models.building import build_model
from detector.models.detector import Detector
from detector.models.weights.darknet import load_darknet_weights, read_darknet_floats

VOC_FLOATS, COCO_FLOATS, TINY_VOC_FLOATS, TINY_COCO_FLOATS = 50_676_061, 50_983_561, 15_867_885, 11_237_145
CLASSES_BY_FLOATS = {VOC_FLOATS: 20, COCO_FLOATS: 80, TINY_VOC_FLOATS: 20, TINY_COCO_FLOATS: 80}
COCO_SIZE = 608  # The input at which the COCO model has its published mAP of 48.1. The other three take 416.
TINY_VOC_ANCHORS = [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]


def from_darknet(path: Path, cfg: Cfg | None = None, names: list[str] | None = None) -> Detector:
    """With no `cfg`, the file must be as long as one of the four published ones, and is taken to have its layers."""
    floats = len(read_darknet_floats(path))
    if not cfg and floats not in CLASSES_BY_FLOATS:
        raise DetectorError(
            f"{path} holds {floats:,} numbers, unlike YOLOv2 for VOC or COCO: it is cut short, or has other classes "
            "or layers. Name the model's .cfg with cfg=FILE."
        )
    count = cfg.classes if cfg else CLASSES_BY_FLOATS[floats]
    classes = class_names(names, count, "The .cfg" if cfg else path)
    if not cfg and not published_data(classes):
        raise DetectorError("A .weights file does not hold its anchors. Name the model's .cfg with cfg=FILE.")
    settings = paper_settings(classes, "model=yolov2")
    if not cfg and floats == TINY_VOC_FLOATS:
        cfg = _tiny(1024, TINY_VOC_ANCHORS, len(classes))
    elif not cfg and floats == TINY_COCO_FLOATS:
        cfg = _tiny(512, settings.model.head.anchors, len(classes))
    elif not cfg and floats == COCO_FLOATS:
        settings = settings.with_values({"model.size": COCO_SIZE})
    if cfg:
        network = {"backbone.layers": cfg.layers, "model.size": cfg.size, "model.strides": [cfg.stride]}
        head = {"model.head.anchors": cfg.anchors, "model.head.channels": None, "model.head.passthrough_channels": None}
        settings = paper_settings(classes, "model=yolov2", "backbone=cfg").with_values(network | head)
    model = build_model(settings, classes)
    load_darknet_weights(model, path)
    return model


def _tiny(last_channels: int, anchors: list[list[float]], classes: int) -> Cfg:
    """Tiny YOLOv2: eight convolutions, with a max-pool after each of the first six. The sixth keeps the map's size."""
    block = {"type": "convolutional", "size": 3, "stride": 1, "padding": 1, "batch_normalize": 1, "activation": "leaky"}
    layers = []
    for channels in (16, 32, 64, 128, 256, 512):
        layers += [block | {"filters": channels}, {"type": "maxpool", "size": 2, "stride": 2 if channels < 512 else 1}]
    return Cfg(416, [*layers, block | {"filters": 1024}, block | {"filters": last_channels}], anchors, classes)
