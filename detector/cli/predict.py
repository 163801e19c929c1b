"""`predict`: find objects in images or videos."""

import logging
from contextlib import nullcontext

from detector.datasets.formats import LabelFormat
from detector.errors import DetectorError
from detector.inference.drawings import DRAWINGS_FOLDER
from detector.inference.labels import DATASET_FOLDER, labelled_dataset
from detector.inference.live import stop_requests
from detector.inference.media import DETECTIONS_FILE, MediaRun
from detector.inference.predictor import Predictor
from detector.inference.sources import find_sources
from detector.interop.published import open_checkpoint
from detector.models.checkpoint import Checkpoint, restore_model
from detector.models.stored import for_inference
from detector.ranges import Fraction, PositiveInt
from detector.reports.folder import OutputFolder
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.keys import Architecture, DeviceKeys
from detector.settings.resolving import first_needs, resolve
from detector.settings.value import Settings
from detector.text import counted

log = logging.getLogger(__name__)


class Keys(Architecture):
    threshold: Fraction
    stride: PositiveInt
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
    predictor = Predictor(restore_model(checkpoint, settings), batch_size=settings.batch_size, **settings.trainer)
    levels = settings.model.pixel_range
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
    checkpoint = open_checkpoint(first_needs(command).checkpoint)
    # The stored threshold is the low one that mAP needs.
    settings = resolve(command, for_inference(checkpoint["settings"]).without("model.postprocessing.score_threshold"))
    check(settings.select("threshold"), Keys)  # First, so that an error names the key that was typed.
    check(settings, Keys)
    return checkpoint, settings
