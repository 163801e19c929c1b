"""`fetch`: download all that the same `train` command needs, for machines that are offline."""

import logging

from detector.cli.train import new_run_settings
from detector.models.building import build_model
from detector.settings.command import Command
from detector.settings.parts import build

log = logging.getLogger(__name__)


def main(command: Command) -> None:
    settings, _ = new_run_settings(command)
    classes = build(settings["data"]).load("train", "val", "eval")[0].classes
    if settings["checkpoint"] is None:
        build_model(settings, classes, pretrained=True)
    log.info("The data and weights are in place. `train` with these settings needs no network.")
