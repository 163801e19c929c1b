"""`convert`: the weights of Darknet, ssd.pytorch or torchvision as a checkpoint."""

import logging
from pathlib import Path

from detector.datasets.formats.yolo_text import read_class_names
from detector.datasets.labels import as_list, reading
from detector.errors import DetectorError
from detector.interop.cfg import read_cfg
from detector.interop.from_darknet import from_darknet
from detector.interop.from_ssd import from_ssd_file
from detector.models.checkpoint import make_checkpoint, write_checkpoint
from detector.reports.folder import OutputFolder
from detector.settings.command import Command
from detector.settings.resolving import resolve
from detector.settings.value import Settings

log = logging.getLogger(__name__)


def main(command: Command) -> None:
    settings = resolve(command)
    if settings.weights is None:
        raise DetectorError("Name Darknet's .weights, or the .pth of ssd.pytorch or torchvision, with weights=FILE.")
    path, names = Path(str(settings.weights)).expanduser(), _names(settings)
    if path.suffix.lower() in (".pth", ".pt", ".safetensors"):
        model = from_ssd_file(path, names)
    else:
        cfg = None if settings.cfg is None else read_cfg(Path(str(settings.cfg)).expanduser())
        model = from_darknet(path, cfg, names)
    destination = OutputFolder(command, settings, ["model.pt"]).create() / "model.pt"
    if destination.exists():
        raise DetectorError(f"{destination} is there already. Choose another output_dir.")
    write_checkpoint(make_checkpoint(model), destination)
    log.info("Wrote %s: model=%s with %d classes", destination, model.settings.choices.model, len(model.classes))


def _names(settings: Settings) -> list[str] | None:
    if settings.classes is not None:
        return as_list(settings.classes)
    with reading(settings.names):
        return None if settings.names is None else read_class_names(Path(str(settings.names)).expanduser())
