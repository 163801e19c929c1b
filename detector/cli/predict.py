"""`predict`: find objects in images or videos."""

import logging

from detector.cli import stored
from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.cli.settings.resolving import preview
from detector.errors import DetectorError
from detector.evaluation.runner import EvaluationKeys
from detector.inference.media import MediaRun, find_sources
from detector.inference.predictor import Predictor
from detector.models.checkpoint import restore_model
from detector.ranges import Fraction, PositiveInt
from detector.runtime.checking import check

log = logging.getLogger(__name__)


class Keys(EvaluationKeys):
    threshold: Fraction
    draw: bool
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
    media = MediaRun(predictor, output.create(), settings["draw"])
    media.run(sources)
    passed_over = f" {media.failures} files could not be read." if media.failures else ""
    log.info("%d objects in %d images.%s The results are in %s", media.objects, media.frames, passed_over, media.folder)
