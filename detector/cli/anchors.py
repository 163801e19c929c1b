"""`anchors`: fit the published YOLOv2's anchors, or SSD's priors, to a data set, and leave the rest as it is."""

import json
import logging
from dataclasses import replace

from detector.errors import DetectorError
from detector.fitting.coverage import Coverage
from detector.ranges import PositiveInt
from detector.reports.folder import OutputFolder
from detector.runtime.files import write_whole
from detector.settings.command import Command, as_overrides
from detector.settings.keys import TrainingKeys
from detector.settings.parts import build
from detector.settings.value import Settings
from detector.training.plan import Plan

log = logging.getLogger(__name__)


class Keys(TrainingKeys):
    count: PositiveInt | None


def main(command: Command) -> None:
    plan = _plan(command)
    count, head = plan.unfitted.count, plan.unfitted.model.head
    if count and "priors" in head:
        raise DetectorError("count is for anchors. SSD's priors are as many as their aspect ratios make them.")
    output = OutputFolder(command, plan.unfitted, ["anchors.json"])
    (index,) = build(plan.unfitted.data).load("train")
    if not index.trainable().any():
        raise DetectorError(f"{index.name} has no boxes to learn from.")
    settings = plan.fitted_to(index)
    now = Coverage.of(settings, index)
    changes, fitted = now.refitted(count or len(settings.model.head.get("anchors", ())) or None)
    if not changes:
        raise DetectorError("This model's head has no priors or anchors to fit.")

    ((name, value),) = Settings().with_values(changes).model.head.to_dict().items()
    override = as_overrides({f"model.head.{name}": value})
    result = {name: value, "mean_iou_before": now.mean_iou, "mean_iou": fitted.mean_iou}
    result |= {"fit": settings.fit, "override": override.strip("'")}
    write_whole(output.create() / "anchors.json", json.dumps(result, indent=1))
    figures = len(now.objects.shapes), now.mean_iou, fitted.mean_iou
    log.info("Mean IoU of %d boxes with the prior or anchor nearest in shape: %.3f now, %.3f fitted.", *figures)
    log.info("To train with them, add:\n%s %s", as_overrides(settings.select("fit", "model.size").flat()), override)


def settings_of(command: Command) -> Settings:
    return _plan(command).shown()


def _plan(command: Command) -> Plan:
    """A fitted network gets priors of its own when it is trained, so unless fit=true is typed, it is not meant."""
    return Plan.of(replace(command, overrides=("fit=false", *command.overrides)), keys=Keys)
