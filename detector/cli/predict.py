"""`predict`: find objects in images or videos."""

import logging
from contextlib import nullcontext
from functools import partial

from detector.cli.running import reporting_of, settings_to_run
from detector.datasets.discovery.history import History
from detector.datasets.formats import LabelFormat
from detector.errors import DetectorError
from detector.inference.drawings import DRAWINGS_FOLDER
from detector.inference.labels import DATASET_FOLDER, labelled_dataset
from detector.inference.live import stop_requests
from detector.inference.media import DETECTIONS_FILE, MediaRun
from detector.inference.picking import pick_sources
from detector.inference.predictor import Predictor
from detector.inference.reporting import Reporting
from detector.inference.sources import find_sources
from detector.interop.published import open_model
from detector.models.checkpoint import Checkpoint, restore_model
from detector.models.stored import for_inference
from detector.ranges import PositiveInt
from detector.reports.folder import OutputFolder
from detector.settings.command import Command
from detector.settings.keys import Architecture, DeviceKeys
from detector.settings.resolving import first_needs, resolve
from detector.settings.value import Settings
from detector.text import counted

log = logging.getLogger(__name__)

DOUBTFUL_SHARE = 0.3  # Of the threshold. An untrained model's many weaker boxes would outweigh the real doubts.


class Keys(Architecture):
    one_class: bool
    stride: PositiveInt
    pick: PositiveInt | None
    draw: bool
    labels: LabelFormat | None
    batch_size: PositiveInt | None
    trainer: DeviceKeys


def main(command: Command) -> None:
    if (source := first_needs(command).source) is None:
        raise DetectorError("Name an image, a folder, a glob, a video, a camera or a stream with source=.")
    sources, (checkpoint, settings) = find_sources(str(source)), _open(command)
    format = settings.labels
    files = [DETECTIONS_FILE, *[DRAWINGS_FOLDER] * settings.draw, *[DATASET_FOLDER] * bool(format)]
    output = OutputFolder(command, settings, files)
    model = checkpoint.get("backend") or restore_model(checkpoint, settings)
    reporting = reporting_of(command, settings, model.classes, checkpoint)
    predictor_with = partial(Predictor, model, batch_size=settings.batch_size, **settings.trainer)
    if settings.pick:
        unsure_too = Reporting(tuple(threshold * DOUBTFUL_SHARE for threshold in reporting.thresholds), one_class=False)
        seen = History.of(checkpoint["about"]).trained_on
        looking = predictor_with(reporting=unsure_too)
        sources = pick_sources(looking, reporting.thresholds, sources, settings.pick, settings.stride, seen)
    predictor = predictor_with(reporting=reporting)
    levels = predictor.pixel_range
    with (
        output.writing() as folder,
        # Files can be read again, so an interrupt keeps their earlier results instead.
        stop_requests() if sources[0].feed else nullcontext() as stop,
        labelled_dataset(folder / DATASET_FOLDER, format, predictor.classes, levels)
        if format
        else nullcontext() as labels,
    ):
        media = MediaRun(predictor, folder, settings.draw, labels, settings.stride, stop)
        media.run(sources)
    passed_over = f" {media.failures} files could not be read." if media.failures else ""
    objects, images = counted(media.objects, "object"), counted(media.frames, "image")
    log.info("%s in %s.%s The results are in %s", objects, images, passed_over, media.folder)


def settings_of(command: Command) -> Settings:
    return _open(command)[1] if first_needs(command).checkpoint else resolve(command)


def _open(command: Command) -> tuple[Checkpoint, Settings]:
    checkpoint = open_model(first_needs(command).checkpoint)
    return checkpoint, settings_to_run(command, checkpoint, for_inference(checkpoint["settings"]), Keys)
