"""`export`: a checkpoint in a form that other programs run."""

import logging
from typing import Literal

from detector.cli import stored
from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.inference.export.darknet import export_darknet
from detector.inference.export.onnx import export_onnx
from detector.models.building import Architecture
from detector.models.checkpoint import restore_model
from detector.runtime.checking import check

log = logging.getLogger(__name__)

FILES = {"onnx": ["model.onnx"], "darknet": ["model.cfg", "model.weights", "model.names"]}


class Keys(Architecture):
    format: Literal["onnx", "darknet"]
    nms: bool


def main(command: Command) -> None:
    checkpoint = stored.named_checkpoint(command)
    settings = stored.for_inference(command, checkpoint["settings"])
    check(settings, Keys)
    model = restore_model(checkpoint, settings)
    folder = OutputFolder(command, settings, FILES[settings["format"]]).create()
    if settings["format"] == "onnx":
        export_onnx(model, folder / "model.onnx", settings["nms"])
        log.info("Wrote %s", folder / "model.onnx")
    else:
        log.info("Wrote %s", ", ".join(map(str, export_darknet(model, folder))))
        log.info("Feed it RGB from 0 to 1, fitted to its input by: %s", model.preprocessing.resize)
