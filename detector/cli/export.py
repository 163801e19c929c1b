"""`export`: a checkpoint in a form that other programs run."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

from detector.cli.running import reporting_of
from detector.errors import DetectorError
from detector.evaluation.metrics import score
from detector.evaluation.runner import SplitRunner
from detector.inference.exported import OnnxBackend
from detector.inference.runtimes import in_onnxruntime
from detector.interop import int8, onnx
from detector.interop.published import open_checkpoint
from detector.interop.to_darknet import export_darknet
from detector.models import stored
from detector.models.checkpoint import Checkpoint, restore_model
from detector.models.detector import Detector
from detector.reports.folder import OutputFolder
from detector.runtime.files import write_whole
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.keys import Architecture
from detector.settings.parts import build
from detector.settings.resolving import first_needs, resolve
from detector.settings.value import Settings

log = logging.getLogger(__name__)

FILES = {"onnx": ["model.onnx"], "darknet": ["model.cfg", "model.weights", "model.names"]}
SCORES_FILE = "int8.json"


class Keys(Architecture):
    format: Literal["onnx", "darknet"]
    precision: Literal["fp32", "int8"]
    nms: bool
    bare: bool
    one_class: bool


def main(command: Command) -> None:
    checkpoint, settings = _open(command)
    in_int8 = settings.precision == "int8"
    if in_int8 and settings.format != "onnx":
        raise DetectorError("precision=int8 is for format=onnx. Darknet's files hold floats.")
    model = restore_model(checkpoint, settings)
    output = OutputFolder(command, settings, FILES[settings.format] + [SCORES_FILE] * in_int8)
    if settings.format == "darknet":
        with output.writing() as folder:
            log.info("Wrote %s", ", ".join(map(str, export_darknet(model, folder))))
        log.info("Feed it RGB from 0 to 1, fitted to its input by: %s", model.preprocessing.resize)
        return
    reporting = reporting_of(command, settings, model.classes, checkpoint)
    model.postprocessing = replace(
        model.postprocessing, score_threshold=min(model.postprocessing.score_threshold, *reporting.thresholds)
    )
    finish = partial(onnx.finished, reporting=reporting, checkpoint=checkpoint, bare=settings.bare)
    network = (
        _in_int8(model, checkpoint, settings, output, finish) if in_int8 else onnx.export_network(model, settings.bare)
    )
    path = output.create() / "model.onnx"
    onnx.write(finish(network, model, model.postprocessing, nms=settings.nms), path)
    log.info("Wrote %s", path)


def settings_of(command: Command) -> Settings:
    return _open(command)[1] if first_needs(command).checkpoint else resolve(command)


def _open(command: Command) -> tuple[Checkpoint, Settings]:
    named = first_needs(command)
    checkpoint = open_checkpoint(named.checkpoint)
    trained, needs_data = checkpoint["settings"], named.precision == "int8"
    inherited = stored.for_evaluation(command, trained) if needs_data else stored.for_inference(trained)
    settings = resolve(command, inherited)
    check(settings, Keys)
    return checkpoint, settings


def _in_int8(
    model: Detector, checkpoint: Checkpoint, settings: Settings, output: OutputFolder, finish: Callable[..., Any]
) -> Any:
    """Calibrates on the training split, and says what the rounding costs on the scoring one."""
    if not find_spec("onnxruntime"):
        raise DetectorError("precision=int8 needs onnxruntime: pip install onnxruntime. Python 3.14 has a build of it.")
    data = build(settings.data)
    splits = data.load("train", "eval") if data.can_train else data.load("eval") * 2
    calibration, test = splits[0], splits[1].with_classes(model.classes)
    networks = {"fp32": onnx.export_network(model, settings.bare)}
    networks["int8"] = int8.quantize(networks["fp32"], model, calibration)

    # A threshold that suits an application would hide the low scores that mAP counts.
    threshold = checkpoint["settings"]["model"]["postprocessing"]["score_threshold"]
    postprocessing, scores = replace(model.postprocessing, score_threshold=threshold), {}
    for name, network in networks.items():
        graph = finish(network, model, postprocessing).SerializeToString()
        with closing(SplitRunner(OnnxBackend(in_onnxruntime(graph)), test)) as runner:
            metrics = score(test, runner.detect(), coco=True)
        scores[name] = {key: metrics[key] for key in ("voc07_map", "voc_map", "coco_ap50", "coco_ap")}
    for key, before in scores["fp32"].items():
        log.info("%s on %s: %.4f in fp32, %.4f in int8", key, test.name, before, scores["int8"][key])
    write_whole(output.create() / SCORES_FILE, json.dumps({"split": test.name, **scores}, indent=1))
    return networks["int8"]
