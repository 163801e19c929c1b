"""`info`: what a checkpoint is, what it learnt from and how well."""

import logging
from collections.abc import Iterator
from typing import Any

from detector.evaluation.headlines import in_order, title
from detector.interop.published import open_checkpoint
from detector.models.checkpoint import Checkpoint
from detector.preprocessing import width_height
from detector.settings.command import Command
from detector.settings.resolving import resolve
from detector.text import counted

log = logging.getLogger(__name__)


def main(command: Command) -> None:
    log.info("%s", "\n".join(_lines(open_checkpoint(resolve(command).checkpoint))))


def _lines(checkpoint: Checkpoint) -> Iterator[str]:
    settings, about, classes = checkpoint["settings"], checkpoint["about"], checkpoint["model"]["classes"]
    width, height = width_height(settings.model.size)
    steps = f", after {counted(about['step'], 'step')}" if "step" in about else ""
    yield f"{checkpoint['path']}: {settings.choices.model} on {settings.choices.backbone}, {width} x {height}{steps}"
    if "licence" in about:
        yield f"The weights are {about['licence']}."
    if "scores" not in about:
        yield f"Classes: {', '.join(classes)}"
        yield "It stores no scores and no threshold. The model.pt of a finished run does."
        return
    data, scores = about["data"], about["scores"]
    yield f"Trained on {data['split']} of {data['name']}: {counted(data['images'], 'image')}"
    yield f"Scored on {scores['split']}: {counted(scores['images'], 'image')}"
    for name in in_order(settings.evaluation.best_by):
        if scores.get(name) is not None:
            yield "  {} {:.4f}, from {low:.4f} to {high:.4f}".format(
                title(name), scores[name], **scores["intervals"][name]
            )
    yield f"Threshold: {about['threshold']:.3f}, chosen on {about['threshold_chosen_on']}"
    best, precise = (about["thresholds"][kind] for kind in ("best_f1", "for_precision"))
    yield f"{'Boxes':>7} {'per_class':>10} {'for_precision':>14}  Class (for_precision aims at {precise['wanted']:g})"
    for name, boxes in zip(classes, data["boxes"], strict=True):
        yield f"{boxes:7} {_shown(best['per_class'][name]):>10} {_shown(precise['per_class'][name]):>14}  {name}"


def _shown(point: dict[str, Any] | None) -> str:
    return f"{point['threshold']:.3f}" if point else "none"
