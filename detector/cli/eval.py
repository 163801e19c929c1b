"""`eval`: score a checkpoint, or anyone's files of detections."""

import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.evaluation.metrics import Metrics, count_trained_on
from detector.evaluation.scored_images import load_for_model, load_with_detections
from detector.reports.folder import OutputFolder
from detector.reports.outputs import (
    EVALUATION_FILES,
    METRICS_FILE,
    REPORT_FILE,
    SCORING_FILES,
    SHEET_FILE,
    subject_of,
    write_evaluation,
    write_metrics,
)
from detector.reports.results import Result
from detector.runtime.ranks import current_process, gather, process_group
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.keys import Architecture, DeviceKeys
from detector.settings.parts import build
from detector.settings.resolving import first_needs, resolve
from detector.settings.value import Settings
from detector.structures import Detections

log = logging.getLogger(__name__)


class Keys(Architecture):
    trainer: DeviceKeys


def main(command: Command) -> Result:
    named = first_needs(command)
    if (named.checkpoint is None) == (named.detections is None):
        raise DetectorError("Give one of checkpoint=FILE and detections=FOLDER_OR_JSON.")
    return _score_files(command) if named.checkpoint is None else _score_checkpoint(command)


def settings_of(command: Command) -> Settings:
    return _open(command)[1] if first_needs(command).checkpoint else resolve(command)


def _open(command: Command) -> tuple[dict[str, Any], Settings]:
    # Here, so that scoring files does not wait for torch.
    from detector.interop.published import open_checkpoint
    from detector.models.stored import for_evaluation

    checkpoint = open_checkpoint(first_needs(command).checkpoint)
    settings = resolve(command, for_evaluation(command, checkpoint["settings"]))
    check(settings, Keys)
    return checkpoint, settings


def _score_files(command: Command) -> Result:
    settings = resolve(command)
    check(settings.without("model"), Keys)
    path = Path(str(settings.detections)).expanduser()
    if not path.is_dir() and not (path.is_file() and path.suffix.lower() == ".json"):
        raise DetectorError(f"detections must be a folder of text files or a .json file, unlike {path}.")
    output = OutputFolder(command, settings, SCORING_FILES)
    index, detections = load_with_detections(settings, path)
    return Result(_finish(settings, output, index, detections), None, output.path, settings.to_dict())


def _score_checkpoint(command: Command) -> Result:
    from detector.evaluation.runner import SplitRunner
    from detector.inference.backends import TorchBackend
    from detector.models.checkpoint import restore_model
    from detector.runtime.devices import choose_device

    checkpoint, settings = _open(command)
    trainer, device = settings.trainer, choose_device(settings.trainer.device)
    with process_group(device):
        output = OutputFolder(command, settings, EVALUATION_FILES)
        model = restore_model(checkpoint, settings).place(device)
        index = load_for_model(settings, checkpoint).with_classes(model.classes)
        backend = TorchBackend(model, settings.evaluation.batch_size, trainer.precision)
        with closing(SplitRunner(backend, index, trainer.workers)) as runner:
            detections = runner.detect()
        metrics = {}
        if current_process().is_main:
            about = checkpoint["about"]
            seen = count_trained_on(index, about["trained_on"]) if "trained_on" in about else {}
            metrics = _finish(settings, output, index, detections, **seen)
        metrics = gather(metrics)[0]
    # With how the model was trained, which is what differs between the checkpoints that people compare.
    trained = checkpoint["settings"].select("seed", "recipe", "augment", "choices", "trainer")
    described = {**settings, "trainer": {}, **trained, "step": checkpoint["about"].get("step")}
    described = Settings(described).with_values({"choices.data": settings.choices.data}).to_dict()
    return Result(metrics, checkpoint["path"], output.path, described)


def _finish(settings: Settings, output: OutputFolder, index: DatasetIndex, found: Detections, **more: Any) -> Metrics:
    evaluation = build(settings.evaluation)
    metrics = evaluation.score(index, found) | more
    subject = subject_of(settings, settings.checkpoint or settings.detections)
    from_model = settings.checkpoint is not None
    with output.writing() as folder:
        write_evaluation(folder, index, found, metrics, evaluation, subject, from_model=from_model)
        output.remove_stale(*[SHEET_FILE] * (not from_model), *[REPORT_FILE] * (not evaluation.report))
        write_metrics(folder, metrics)
    log.info("Open %s", output.path / (REPORT_FILE if evaluation.report else METRICS_FILE))
    return metrics
