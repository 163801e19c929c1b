"""`export`: a checkpoint in a form that other programs run."""

import logging

from omegaconf import DictConfig

from detector.cli.models import named_checkpoint, stored_model
from detector.cli.output import create, output_folder
from detector.errors import require_choice
from detector.inference.export.darknet import export_darknet
from detector.inference.export.onnx import export_onnx

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    require_choice("format", config.format, ["onnx", "darknet"])
    model = stored_model(config, *named_checkpoint(config))
    folder = create(output_folder(config, "export"))
    if config.format == "onnx":
        export_onnx(model, folder / "model.onnx", config.nms)
        log.info("Wrote %s", folder / "model.onnx")
    else:
        log.info("Wrote %s", ", ".join(map(str, export_darknet(model, folder))))
        log.info("Feed it RGB from 0 to 1, fitted to its input by: %s", model.preprocessing.resize)
