"""`convert`: published Darknet and ssd.pytorch weights as a checkpoint."""

import logging
import re
from pathlib import Path

from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.cli.settings.resolving import resolve, select, training_settings
from detector.data.labels import LabelError, as_list, read_text
from detector.data.published import COCO_CLASSES, VOC_CLASSES
from detector.data.readers.yolo_text import read_class_names
from detector.errors import DetectorError
from detector.models.backbones.vgg import VGG16
from detector.models.building import build_model
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.models.detector import Detector
from detector.models.ssd import published
from detector.models.ssd.head import SSDHead
from detector.models.weights.darknet import count_darknet_floats, load_darknet_weights
from detector.models.weights.files import read_state_dict
from detector.runtime.parts import Settings

log = logging.getLogger(__name__)

PUBLISHED_CLASSES = {"voc": VOC_CLASSES, "coco": COCO_CLASSES}
YOLO_FLOATS = {50_676_061: len(VOC_CLASSES), 50_983_561: len(COCO_CLASSES)}


def main(command: Command) -> None:
    settings = resolve(command)
    if settings["weights"] is None:
        raise DetectorError("Name Darknet's .weights or ssd.pytorch's .pth with weights=FILE.")
    path = Path(str(settings["weights"])).expanduser()
    from_torch = path.suffix.lower() in (".pth", ".pt", ".safetensors")
    model = _from_ssd_pytorch(settings, path) if from_torch else _from_darknet(settings, path)
    destination = OutputFolder(command, settings, ["model.pt"]).create() / "model.pt"
    if destination.exists():
        raise DetectorError(f"{destination} is there already. Choose another output_dir.")
    write_checkpoint(make_checkpoint(model), destination)
    log.info("Wrote %s: model=%s with %d classes", destination, model.settings["choices"]["model"], len(model.classes))


def _from_ssd_pytorch(settings: Settings, path: Path) -> Detector:
    state = read_state_dict(path)
    count = published.count_classes(state, path)
    classes = _classes(settings, count, f"{path} has {count} classes")
    if len(classes) != count:
        raise DetectorError(f"{path} has {count} classes, but {len(classes)} are named. The background needs no name.")
    paper = _paper_settings("ssd300", classes)
    try:
        published.load_backbone(backbone := VGG16(paper["model"]["strides"]), state)
        model = build_model(paper, classes, backbone=backbone)
        assert isinstance(model.head, SSDHead)
        published.load_head(model.head, state)
    except (KeyError, RuntimeError) as error:
        raise DetectorError(f"{path} is not ssd.pytorch's SSD300: {' '.join(str(error).split())[:200]}") from error
    return model


def _from_darknet(settings: Settings, path: Path) -> Detector:
    floats = count_darknet_floats(path)
    doubt = f"{path} holds {floats:,} numbers, unlike YOLOv2 for VOC or COCO: it is cut short, or has other classes"
    classes = _classes(settings, YOLO_FLOATS.get(floats), doubt)
    paper = _paper_settings("yolov2", classes)
    if settings["cfg"] is not None:
        paper["model"]["size"], paper["model"]["head"]["anchors"] = _read_cfg(Path(str(settings["cfg"])).expanduser())
    elif not _published_data(classes):
        raise DetectorError("A .weights file does not hold its anchors. Name the model's .cfg with cfg=FILE.")
    model = build_model(paper, classes)
    load_darknet_weights(model, path)
    return model


def _classes(settings: Settings, count: int | None, doubt: str) -> list[str]:
    if settings["classes"] is not None:
        return as_list(settings["classes"])
    if settings["names"] is not None:
        try:
            return read_class_names(Path(str(settings["names"])).expanduser())
        except LabelError as error:
            raise DetectorError(f"{settings['names']}: {error}.") from None
    for classes in PUBLISHED_CLASSES.values():
        if len(classes) == count:
            return list(classes)
    raise DetectorError(f"{doubt}. Name them with classes=[a,b] or names=FILE.")


def _published_data(classes: list[str]) -> str | None:
    return next((name for name, known in PUBLISHED_CLASSES.items() if list(known) == classes), None)


def _paper_settings(model: str, classes: list[str]) -> Settings:
    data = _published_data(classes)
    settings = training_settings(f"model={model}", f"data={data or 'voc'}")
    return select(settings, "backbone", "model") | {"choices": settings["choices"] | {"data": data}}


def _read_cfg(path: Path) -> tuple[int, list[list[float]]]:
    """The input size and the anchors. The layers are checked by the length of the weights."""
    try:
        keys = dict(re.findall(r"(?m)^\s*(width|height|anchors)\s*=\s*([^#\n]*)", read_text(path)))
        values = [float(value) for value in keys["anchors"].replace(",", " ").split()]
        if int(keys["width"]) != int(keys["height"]):
            raise LabelError("its width and height differ, and inputs here are square")
        return int(keys["width"]), [values[start : start + 2] for start in range(0, len(values), 2)]
    except LabelError as error:
        raise DetectorError(f"{path}: {error}.") from None
    except (KeyError, ValueError):
        raise DetectorError(f"{path} is not a YOLOv2 .cfg: it needs numbers for width, height and anchors.") from None
