"""Opening a detector by its path, or a published one by its name, which is downloaded, verified and converted once."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detector.errors import DetectorError
from detector.inference.exported import read_export
from detector.inference.predictor import Predictor
from detector.inference.reporting import Reporting, Threshold
from detector.interop import from_darknet
from detector.interop.from_ssd import from_ssd_file
from detector.models.backbones.base import Backbone
from detector.models.backbones.darknet import WEIGHTS_HOSTS
from detector.models.checkpoint import Checkpoint, make_checkpoint, read_checkpoint, restore_model, write_checkpoint
from detector.models.detector import Detector, Head
from detector.models.scale import Sizing
from detector.models.weights.darknet import read_darknet_floats
from detector.models.weights.files import weights_folder
from detector.ranges import Precision
from detector.runtime.downloads import download, verify_digest

log = logging.getLogger(__name__)

MIRROR_VARIABLE = "DETECTOR_MIRROR"  # The URL of a folder that has the files, in place of their own hosts.
CONVERSION = 2  # Raise it when a file converts to another model, so that cached conversions are made again.


@dataclass(frozen=True)
class Published:
    file: str
    hosts: tuple[str, ...]
    verify: Callable[[Path], object]
    convert: Callable[[Path], Detector]
    licence: str


def _darknet(file: str, floats: int) -> Published:
    """Their authors publish no checksums, so the header and the exact length stand in."""
    licence = "Joseph Redmon's, from Darknet, which is in the public domain"
    verify = partial(read_darknet_floats, count=floats)
    return Published(file, WEIGHTS_HOSTS, verify, from_darknet.from_darknet, licence)


PUBLISHED = {
    "ssd300-coco": Published(
        "ssd300_vgg16_coco-b556d3b4.pth",
        ("https://download.pytorch.org/models",),
        partial(verify_digest, algorithm="sha256", start="b556d3b4"),
        from_ssd_file,
        "torchvision's, under the BSD 3-Clause licence",
    ),
    "yolov2-voc": _darknet("yolov2-voc.weights", from_darknet.VOC_FLOATS),
    "yolov2-coco": _darknet("yolov2.weights", from_darknet.COCO_FLOATS),
    "yolov2-tiny-voc": _darknet("yolov2-tiny-voc.weights", from_darknet.TINY_VOC_FLOATS),
    "yolov2-tiny-coco": _darknet("yolov2-tiny.weights", from_darknet.TINY_COCO_FLOATS),
}


def is_published_name(name: object) -> bool:
    return str(name) in PUBLISHED and not Path(str(name)).is_file()


def load(
    path: str | Path,
    threshold: Threshold | None = "stored",
    device: str = "auto",
    batch_size: int | None = None,
    backbone: Backbone | None = None,
    head: type[Head] | None = None,
    precision: Precision = "auto",
    scale: Sizing | None = None,
    one_class: bool = True,
) -> Predictor:
    """A predictor from a checkpoint or from one of our .onnx files, offline.

    threshold: the score that a box must exceed: a number, a dictionary by class, "per_class" or "for_precision". By
        default it is the stored one. None gives every box that evaluation uses.
    backbone: a fresh instance, if the model was trained with a backbone of your own.
    head: the class, if it was trained with a head of your own.
    scale: `image` or `pixels`, to force what `model.scale` would otherwise choose for each image.
    one_class: whether an object gets only its best class.
    """
    checkpoint = open_model(path)
    if "backend" in checkpoint and (scale or device.startswith("cuda")):
        raise DetectorError(f"{path} runs on the CPU, at the scale that it was exported with.")
    settings = checkpoint["settings"].with_values({"model.head._target_": head} if head else {})
    settings = settings.with_values({"model.scale": scale} if scale else {})
    model = checkpoint.get("backend") or restore_model(checkpoint, settings, backbone)
    reporting = None if threshold is None else Reporting.of(threshold, one_class, model.classes, checkpoint)
    return Predictor(model, device, batch_size, precision, reporting)


def open_model(name: object) -> Checkpoint:
    """A checkpoint; or for an exported graph, which can only predict, what `read_export` gives."""
    path = Path(str(name)).expanduser()
    return read_export(path) if path.suffix.lower() == ".onnx" and path.is_file() else open_checkpoint(name)


def open_checkpoint(name: object) -> Checkpoint:
    """What `checkpoint=` names: a file, or a published detector."""
    if name is None:
        raise DetectorError("Name a model with checkpoint=FILE.")
    path = _converted(str(name)) if is_published_name(name) else Path(str(name)).expanduser()
    if not path.exists() and len(path.parts) == 1 and not path.suffix:
        raise DetectorError(f"There is no file {path}. The published detectors are {', '.join(PUBLISHED)}.")
    return read_checkpoint(path)


def _converted(name: str) -> Path:
    entry, path = PUBLISHED[name], weights_folder() / f"detector-{name}-{CONVERSION}.pt"
    log.info("%s is %s. The pictures that it was trained on have terms of their own.", name, entry.licence)
    if not path.exists():
        hosts = [mirror.rstrip("/")] if (mirror := os.environ.get(MIRROR_VARIABLE)) else entry.hosts
        advice = f"Or set {MIRROR_VARIABLE} to the URL of a folder that has it."
        file = download([f"{host}/{entry.file}" for host in hosts], path.with_name(entry.file), entry.verify, advice)
        write_checkpoint(make_checkpoint(entry.convert(file), licence=entry.licence), path)
    return path
