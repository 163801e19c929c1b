"""`fetch`: download all that the same `train` command needs, for machines that are offline."""

import logging

from omegaconf import DictConfig

from detector.cli.building import build
from detector.cli.models import fresh_model

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    classes = build(config.data).load("train", "eval")[0].classes
    if config.checkpoint is None:
        fresh_model(config, classes)
    log.info("The data and weights are in place. `train` with these settings needs no network.")
