"""`convert`: published Darknet and ssd.pytorch weights as a checkpoint."""

import logging
import re
from pathlib import Path

from hydra import compose
from omegaconf import DictConfig

from detector.cli.building import plain
from detector.cli.models import assemble
from detector.cli.output import create, output_folder
from detector.data.labels import LabelError, as_list, read_text
from detector.data.published import COCO_CLASSES, VOC_CLASSES
from detector.data.readers.yolo_text import read_class_names
from detector.errors import DetectorError
from detector.models.backbones.darknet import Darknet19
from detector.models.backbones.vgg import VGG16
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.models.detector import Detector
from detector.models.ssd import published
from detector.models.ssd.head import SSDHead
from detector.models.weights.darknet import count_darknet_floats, load_darknet_weights
from detector.models.weights.files import read_state_dict

log = logging.getLogger(__name__)

PUBLISHED_CLASSES = {"voc": VOC_CLASSES, "coco": COCO_CLASSES}
YOLO_FLOATS = {50_676_061: len(VOC_CLASSES), 50_983_561: len(COCO_CLASSES)}


def main(config: DictConfig) -> None:
    if config.weights is None:
        raise DetectorError("Name Darknet's .weights or ssd.pytorch's .pth with weights=FILE.")
    path = Path(str(config.weights)).expanduser()
    from_torch = path.suffix.lower() in (".pth", ".pt", ".safetensors")
    model = _from_ssd_pytorch(config, path) if from_torch else _from_darknet(config, path)
    about = {"model": "ssd300", "backbone": "vgg16"} if from_torch else {"model": "yolov2", "backbone": "darknet19"}
    destination = create(output_folder(config, "convert")) / "model.pt"
    if destination.exists():
        raise DetectorError(f"{destination} is there already. Choose another output_dir.")
    write_checkpoint(make_checkpoint(model, data=_published_data(model.classes), **about), destination)
    log.info("Wrote %s: model=%s with %d classes", destination, about["model"], len(model.classes))


def _from_ssd_pytorch(config: DictConfig, path: Path) -> Detector:
    state = read_state_dict(path)
    count = published.count_classes(state, path)
    classes = _classes(config, count, f"{path} has {count} classes")
    if len(classes) != count:
        raise DetectorError(f"{path} has {count} classes, but {len(classes)} are named. The background needs no name.")
    try:
        published.load_backbone(backbone := VGG16(), state)
        model = assemble(_paper_config("ssd300", classes), backbone, classes)
        assert isinstance(model.head, SSDHead)
        published.load_head(model.head, state)
    except (KeyError, RuntimeError) as error:
        raise DetectorError(f"{path} is not ssd.pytorch's SSD300: {' '.join(str(error).split())[:200]}") from error
    return model


def _from_darknet(config: DictConfig, path: Path) -> Detector:
    floats = count_darknet_floats(path)
    doubt = f"{path} holds {floats:,} numbers, unlike YOLOv2 for VOC or COCO: it is cut short, or has other classes"
    classes = _classes(config, YOLO_FLOATS.get(floats), doubt)
    settings = _paper_config("yolov2", classes)
    if config.cfg is not None:
        settings.model.size, settings.model.head.anchors = _read_cfg(Path(str(config.cfg)).expanduser())
    elif not _published_data(classes):
        raise DetectorError("A .weights file does not hold its anchors. Name the model's .cfg with cfg=FILE.")
    model = assemble(settings, Darknet19(), classes)
    load_darknet_weights(model, path)
    return model


def _classes(config: DictConfig, count: int | None, doubt: str) -> list[str]:
    if config.classes is not None:
        return as_list(plain(config.classes))
    if config.names is not None:
        try:
            return read_class_names(Path(str(config.names)).expanduser())
        except LabelError as error:
            raise DetectorError(f"{config.names}: {error}.") from None
    for classes in PUBLISHED_CLASSES.values():
        if len(classes) == count:
            return list(classes)
    raise DetectorError(f"{doubt}. Name them with classes=[a,b] or names=FILE.")


def _published_data(classes: list[str]) -> str | None:
    return next((name for name, known in PUBLISHED_CLASSES.items() if list(known) == classes), None)


def _paper_config(model: str, classes: list[str]) -> DictConfig:
    return compose("train", [f"model={model}", "recipe=paper", f"data={_published_data(classes) or 'voc'}"])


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
