"""`anchors`: fit YOLOv2's anchors, or SSD's priors, to a data set, and leave the rest of the network as it is."""

import json
import logging
from dataclasses import replace

from detector.cli import train
from detector.cli.fit import fit_to_data
from detector.cli.output import OutputFolder
from detector.errors import DetectorError
from detector.fitting.coverage import Coverage
from detector.ranges import PositiveInt
from detector.settings.command import Command
from detector.settings.fitted import NECK_KEYS
from detector.settings.parts import build, unflatten

log = logging.getLogger(__name__)


class Keys(train.Keys):
    count: PositiveInt | None


def main(command: Command) -> None:
    if not any(key.startswith(NECK_KEYS) for key in command.typed):  # `train` too keeps the network of typed priors.
        command = replace(command, overrides=(*command.overrides, "fit=false"))
    settings, source = train.new_run_settings(command, Keys)
    head, count = settings["model"]["head"], settings["count"]
    if count and "priors" in head:
        raise DetectorError("count is for anchors. SSD's priors are as many as their aspect ratios make them.")
    output = OutputFolder(command, settings, ["anchors.json"])
    (index,) = build(settings["data"]).load("train")
    if not index.trainable().any():
        raise DetectorError(f"{index.name} has no boxes to learn from.")
    fit_to_data(command, settings, index, source)
    now = Coverage.of(settings, index)
    changes, fitted = now.refitted(count or len(head.get("anchors", ())) or None)
    if not changes:
        raise DetectorError("Priors can be fitted only for SSD's and YOLOv2's heads.")

    ((name, value),) = unflatten(changes)["model"]["head"].items()
    override = f"model.head.{name}=" + json.dumps(value, separators=(",", ":")).replace('"', "")
    result = {name: value, "mean_iou_before": now.mean_iou, "mean_iou": fitted.mean_iou, "override": override}
    (output.create() / "anchors.json").write_text(json.dumps(result, indent=1))
    figures = len(now.objects.shapes), now.mean_iou, fitted.mean_iou
    log.info("Mean IoU of %d boxes with the prior or anchor nearest in shape: %.3f now, %.3f fitted.", *figures)
    log.info("To train with them at model.size=%s, add:\n'%s'", settings["model"]["size"], override)
