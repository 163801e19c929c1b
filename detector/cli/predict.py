"""`predict`: find objects in images or videos."""

import logging
from contextlib import nullcontext

from detector.cli import stored
from detector.cli.output import OutputFolder
from detector.errors import DetectorError
from detector.evaluation.runner import EvaluationKeys
from detector.inference.labels import DATASET_FOLDER, LabelFormat, labelled_dataset
from detector.inference.media import MediaRun, find_sources
from detector.inference.predictor import Predictor
from detector.models.checkpoint import restore_model
from detector.ranges import Fraction, PositiveInt
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.resolving import preview

log = logging.getLogger(__name__)


class Keys(EvaluationKeys):
    threshold: Fraction
    draw: bool
    labels: LabelFormat | None
    batch_size: PositiveInt | None


def main(command: Command) -> None:
    if (source := preview(command)["source"]) is None:
        raise DetectorError("Name an image, a folder, a glob or a video with source=.")
    sources, checkpoint = find_sources(str(source)), stored.named_checkpoint(command)
    settings = stored.for_inference(command, checkpoint["settings"])
    check(settings, Keys)
    if "model.postprocessing.score_threshold" not in command.typed:
        settings["model"]["postprocessing"]["score_threshold"] = settings["threshold"]
    output = OutputFolder(command, settings, ["detections.json", *["annotated"] * settings["draw"]])
    predictor = Predictor(restore_model(checkpoint, settings), batch_size=settings["batch_size"], **settings["trainer"])
    folder, format = output.create(), settings["labels"]
    with labelled_dataset(folder / DATASET_FOLDER, format, predictor.classes) if format else nullcontext() as labels:
        media = MediaRun(predictor, folder, settings["draw"], labels)
        media.run(sources)
    passed_over = f" {media.failures} files could not be read." if media.failures else ""
    log.info("%d objects in %d images.%s The results are in %s", media.objects, media.frames, passed_over, media.folder)
