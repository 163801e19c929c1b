"""`eval`: score checkpoints, or anyone's files of detections."""

import logging
import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detector.cli.jobs import Failure, attempt
from detector.datasets.discovery.history import History
from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.evaluation.metrics import Metrics, count_trained_on
from detector.evaluation.resampling import Resampled
from detector.evaluation.scored_images import fair_to_all, load_for_model, load_with_detections
from detector.images import PixelRange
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

DATA_KEYS = ("data", "choices.data")


class Keys(Architecture):
    trainer: DeviceKeys


def main(command: Command) -> Result:
    named = first_needs(command)
    if (named.checkpoint is None) == (named.detections is None):
        raise DetectorError("Give one of checkpoint=FILE and detections=FOLDER_OR_JSON.")
    return _score_files(command) if named.checkpoint is None else _score_checkpoint(command)


def settings_of(command: Command) -> Settings:
    return _open(command)[1] if first_needs(command).checkpoint else resolve(command)


def score_together(jobs: Sequence[Command]) -> list[Result | Failure]:
    """Scores each job's checkpoint on the same images. Unless data is named, it is that of the last to know its own."""
    # A checkpoint is read anew at each stage, as many at once would not fit in memory.
    stored = {job: attempt(job, partial(_stored_data, job)) for job in jobs}
    data = max(reversed(_passed(stored).values()), key=lambda own: "data" in own, default=None)
    loaded = {job: attempt(job, partial(_load_split, job, data)) for job in _passed(stored)}
    splits = {job: split for job, (split, _) in _passed(loaded).items()}
    if len(splits) > 1 and not _asks_for_training_images(jobs[0]):
        trained_on = [digests for _, digests in _passed(loaded).values()]
        splits = dict(zip(splits, fair_to_all([*splits.values()], trained_on), strict=True))
    scored = {job: attempt(job, partial(_score_checkpoint, job, data, split)) for job, split in splits.items()}
    outcomes: dict[Command, Any] = {**stored, **loaded, **scored}
    return [*outcomes.values()]


def _passed[Value](outcomes: dict[Command, Value | Failure]) -> dict[Command, Value]:
    return {job: outcome for job, outcome in outcomes.items() if not isinstance(outcome, Failure)}


def _asks_for_training_images(command: Command) -> bool:
    return bool(re.search(r"\b(all|train|trainval)\b", command.typed.get("data.eval", "")))


def _stored_data(command: Command) -> Settings:
    from detector.interop.published import open_model

    return open_model(first_needs(command).checkpoint)["settings"].select(*DATA_KEYS)


def _load_split(command: Command, data: Settings | None) -> tuple[DatasetIndex, np.ndarray]:
    """What the model alone would be scored on, and the digests of the images that it was trained on."""
    checkpoint, settings = _open(command, data)
    log.info("For %s, in %s:", settings.checkpoint, settings.data.get("root", settings.choices.data))
    if not len(trained_on := History.of(checkpoint["about"]).trained_on):
        log.warning("%s does not say which images it was trained on, so they cannot be left out.", settings.checkpoint)
    return load_for_model(settings, checkpoint), trained_on


def _open(command: Command, data: Settings | None = None) -> tuple[dict[str, Any], Settings]:
    """`data` takes the place of the data that the checkpoint names."""
    # Here, so that scoring files does not wait for torch.
    from detector.cli.running import settings_to_run
    from detector.interop.published import open_model
    from detector.models.stored import for_evaluation

    checkpoint = open_model(first_needs(command).checkpoint)
    stored = checkpoint["settings"].without(*DATA_KEYS).with_values(data.flat()) if data else checkpoint["settings"]
    return checkpoint, settings_to_run(command, checkpoint, for_evaluation(command, stored), Keys)


def _score_files(command: Command) -> Result:
    settings = resolve(command)
    check(settings.without("model"), Keys)
    path = Path(str(settings.detections)).expanduser()
    if not path.is_dir() and not (path.is_file() and path.suffix.lower() == ".json"):
        raise DetectorError(f"detections must be a folder of text files or a .json file, unlike {path}.")
    output = OutputFolder(command, settings, SCORING_FILES)
    index, detections = load_with_detections(settings, path)
    metrics, resampled = _finish(settings, output, index, detections, {})
    return Result(metrics, None, output.path, settings.to_dict(), resampled=resampled)


def _score_checkpoint(command: Command, data: Settings | None = None, split: DatasetIndex | None = None) -> Result:
    from detector.evaluation.runner import SplitRunner
    from detector.inference.backends import TorchBackend
    from detector.models.checkpoint import restore_model
    from detector.runtime.devices import choose_device

    checkpoint, settings = _open(command, data)
    trainer, device = settings.trainer, choose_device(settings.trainer.device)
    with process_group(device):
        output = OutputFolder(command, settings, EVALUATION_FILES)
        backend = checkpoint.get("backend") or TorchBackend(
            restore_model(checkpoint, settings).place(device), settings.evaluation.batch_size, trainer.precision
        )
        if split is not None:
            log.info("\nScoring %s", settings.checkpoint)
        index = (load_for_model(settings, checkpoint) if split is None else split).with_classes(backend.classes)
        with closing(SplitRunner(backend, index, trainer.workers)) as runner:
            detections = runner.detect()
        scores: tuple[Metrics, Resampled] = {}, {}
        if current_process().is_main:
            about = checkpoint["about"]
            seen = count_trained_on(index, about["trained_on"]) if "trained_on" in about else {}
            scores = _finish(settings, output, index, detections, seen, backend.pixel_range)
        metrics, resampled = gather(scores)[0]
    # With how the model was trained, which is what differs between the checkpoints that people compare.
    trained = checkpoint["settings"].select("seed", "recipe", "augment", "choices", "trainer")
    described = {**settings, "trainer": {}, **trained, "step": checkpoint["about"].get("step")}
    described = Settings(described).with_values({"choices.data": settings.choices.data}).to_dict()
    return Result(metrics, checkpoint["path"], output.path, described, resampled=resampled)


def _finish(
    settings: Settings,
    output: OutputFolder,
    index: DatasetIndex,
    found: Detections,
    more: Metrics,
    pixel_range: PixelRange | None = None,
) -> tuple[Metrics, Resampled]:
    evaluation = build(settings.evaluation)
    metrics = evaluation.score(index, found) | more
    subject = subject_of(settings, settings.checkpoint or settings.detections)
    from_model = settings.checkpoint is not None
    with output.writing() as folder:
        resampled = write_evaluation(folder, index, found, metrics, evaluation, subject, None, from_model, pixel_range)
        output.remove_stale(*[SHEET_FILE] * (not from_model), *[REPORT_FILE] * (not evaluation.report))
        write_metrics(folder, metrics)
    log.info("Open %s", output.path / (REPORT_FILE if evaluation.report else METRICS_FILE))
    return metrics, resampled
