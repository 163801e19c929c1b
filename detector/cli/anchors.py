"""`anchors`: fit YOLOv2's anchors to a data set."""

import json
import logging

from detector.boxes import sizes
from detector.cli import train
from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.errors import DetectorError
from detector.models.building import build_model
from detector.models.yolov2.anchors import fit_anchors, mean_iou
from detector.models.yolov2.head import YoloHead
from detector.ranges import PositiveInt
from detector.runtime.parts import build

log = logging.getLogger(__name__)


class Keys(train.Keys):
    count: PositiveInt | None


def main(command: Command) -> None:
    settings = train.new_run_settings(command, Keys)
    model = build_model(settings, ["object"])
    if not isinstance(model.head, YoloHead):
        raise DetectorError("Anchors are fitted for model=yolov2. SSD's priors are set in model.head.priors.")
    output = OutputFolder(command, settings, ["anchors.json"])
    (index,) = build(settings["data"]).load("train")
    rows = index.trainable()
    fractions = model.preprocessing.to_fractions(sizes(index.boxes[rows]), index.image_sizes[index.box_images[rows]])
    shapes, current = fractions * model.head.cells, model.head.anchors_wh.numpy()
    fitted = fit_anchors(shapes, settings["count"] or len(current), settings["seed"]).round(3).clip(min=0.001)

    before, after = mean_iou(shapes, current), mean_iou(shapes, fitted)
    override = f"model.head.anchors={json.dumps(fitted.tolist(), separators=(',', ':'))}"
    result = {"anchors": fitted.tolist(), "mean_iou_before": before, "mean_iou": after, "override": override}
    (output.create() / "anchors.json").write_text(json.dumps(result, indent=1))
    log.info("Mean IoU of %d boxes with their nearest anchor: %.3f now, %.3f fitted.", len(shapes), before, after)
    log.info("To train with them at model.size=%d, add:\n'%s'", model.preprocessing.size, override)
