"""`fetch`: download all that the same `train` command needs, for machines that are offline."""

import logging

from detector.models.building import build_model
from detector.settings.command import Command
from detector.settings.parts import build
from detector.training.plan import Plan

log = logging.getLogger(__name__)


def main(command: Command) -> None:
    plan = Plan.of(command)
    train_split, _, _ = build(plan.unfitted.data).load("train", "val", "eval")
    if not plan.source:
        build_model(plan.fitted_to(train_split), train_split.classes, pretrained=True)
    log.info("The data and weights are in place. `train` with these settings needs no network.")
