"""`predict`: find objects in pictures or videos."""

import logging

from omegaconf import DictConfig

from detector.cli.models import named_checkpoint, stored_model
from detector.cli.output import create, output_folder
from detector.errors import DetectorError
from detector.inference.media import MediaRun, find_sources
from detector.inference.predictor import Predictor

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    if config.source is None:
        raise DetectorError("Name a picture, a folder, a glob or a video with source=.")
    sources = find_sources(str(config.source))
    predictor = Predictor(stored_model(config, *named_checkpoint(config)), config.trainer.device, config.batch_size)
    media = MediaRun(predictor, create(output_folder(config, "predict")), config.draw)
    media.run(sources)
    if not media.frames:
        raise DetectorError(f"Nothing in {config.source} could be read.")
    passed_over = f" {media.failures} files could not be read." if media.failures else ""
    log.info("%d objects in %d images.%s The results are in %s", media.objects, media.frames, passed_over, media.folder)
