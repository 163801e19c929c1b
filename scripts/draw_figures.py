"""Draws the figures in docs/ with the code that training runs."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from omegaconf import OmegaConf
from torch.nn import functional as F

from detector.datasets.shapes import draw_scene
from detector.models.geometry import cxcywh_to_xyxy
from detector.models.ssd.loss import MultiBoxLoss
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.priors import PriorBox
from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.loss import YoloLoss
from detector.models.yolov2.target import build_target
from detector.structures import Targets

REPOSITORY = Path(__file__).resolve().parents[1]
FOLDER = REPOSITORY / "docs" / "figures"
COLORS = ["#00e5ff", "#ffd600", "#ff4fd8", "#76ff03", "#ff9100", "#b388ff"]
IMAGE, OBJECTS = draw_scene(np.random.default_rng(17), 300)
TARGETS = Targets.from_lists([np.array([box for _, box in OBJECTS]) / 300], [np.zeros(len(OBJECTS))])


def panels(*titles: str, cells: list[int] | None = None) -> list[Axes]:
    _, row = plt.subplots(1, len(titles), figsize=(3.3 * len(titles), 3.6), layout="constrained")
    for number, (axes, title) in enumerate(zip(row, titles, strict=True)):
        axes.imshow(IMAGE // 2 + 20, extent=(0, 1, 1, 0))
        axes.set_title(title, fontsize=10)
        axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[])
        for line in np.linspace(0, 1, cells[number] + 1) if cells else []:
            axes.plot([line, line, np.nan, 0, 1], [0, 1, np.nan, line, line], color="white", alpha=0.2, linewidth=0.5)
    return list(row)


def outline(axes: Axes, boxes: torch.Tensor, color: str | None = None, width: float = 1.2) -> None:
    for number, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        axes.add_patch(
            Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=color or COLORS[number], linewidth=width)
        )


def save(name: str) -> None:
    plt.savefig(FOLDER / name, dpi=90, pil_kwargs={"quality": 88})


def draw_ssd() -> None:
    prior_box = PriorBox()
    priors, maps = cxcywh_to_xyxy(prior_box.generate()), prior_box.feature_maps
    by_map = priors.split([cells**2 * len(prior_box.shapes(level)) for level, cells in enumerate(maps)])
    levels = [0, 1, 2, 4]
    titles = [f"{maps[level]} x {maps[level]} map: {len(by_map[level])} priors" for level in levels]
    for axes, level in zip(panels(*titles, cells=[maps[level] for level in levels]), levels, strict=True):
        middle = maps[level] // 2
        outline(axes, by_map[level].reshape(maps[level], maps[level], -1, 4)[middle, middle])
    save("ssd-priors.jpg")

    loss = MultiBoxLoss()
    matches = match_priors(TARGETS, priors, loss.iou_threshold)
    positive = matches != UNMATCHED
    logits = torch.randn(1, len(priors), 4, generator=torch.Generator().manual_seed(0))
    negative = loss.hard_negatives(F.cross_entropy(logits.mT, positive.long(), reduction="none"), positive)
    truth, matched, mined = panels(
        "True boxes", f"{positive.sum()} positive priors", f"{negative.sum()} hard negatives, untrained"
    )
    outline(truth, TARGETS.boxes[TARGETS.mask], width=2)
    for number in range(len(OBJECTS)):
        outline(matched, priors[matches[0] == number], COLORS[number], width=0.7)
    outline(mined, priors[negative[0]], "#ff5252", width=0.6)
    save("ssd-matching.jpg")


def draw_yolov2() -> None:
    anchors = torch.tensor(OmegaConf.load(REPOSITORY / "configs/model/yolov2.yaml").model.head.anchors)
    raw = torch.zeros(1, 13 * 13 * len(anchors), 8)  # With t = 0, every slot predicts its anchor.
    raw[..., 4] = -2
    raw[0, (2 * 13 + 2) * len(anchors), 4] = 1  # One false alarm, in row 2 and column 2.
    raw.requires_grad_()
    output, loss = YoloOutput(raw, anchors, (13, 13)), YoloLoss()
    boxes, target = output.boxes_in_cells()[0].detach() / 13, build_target(output, TARGETS)
    titles = (
        "The five anchors of one cell",
        "Responsible slots, and true boxes in white",
        f"{target.ignored.sum()} ignored slots",
    )
    shapes, chosen, spared = panels(*titles, cells=[13] * 3)
    outline(shapes, boxes.view(13, 13, -1, 4)[6, 6])
    outline(chosen, TARGETS.boxes[TARGETS.mask], "white")
    outline(chosen, boxes[target.slot[TARGETS.mask]], width=2)
    for color, slot in zip(COLORS, target.slot[TARGETS.mask].tolist(), strict=False):
        row, column = divmod(slot // len(anchors), 13)
        chosen.add_patch(Rectangle((column / 13, row / 13), 1 / 13, 1 / 13, color=color))
    outline(spared, boxes[target.ignored[0]], "#b0bec5", width=0.8)
    save("yolov2-assignment.jpg")

    terms = loss(output, TARGETS).sums
    for axes, term in zip(
        panels(*(f"Gradient of the {name} loss" for name in terms), cells=[13] * 3), terms.values(), strict=True
    ):
        (gradient,) = torch.autograd.grad(term, raw, retain_graph=True)
        size = gradient.abs().view(13, 13, -1).sum(dim=2).numpy()
        axes.imshow(
            np.ones((13, 13, 4)) * [1, 0.4, 0.1, 0] + np.dstack([0 * size] * 3 + [0.9 * size / size.max()]),
            extent=(0, 1, 1, 0),
        )
    save("yolov2-loss.jpg")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    draw_ssd()
    draw_yolov2()
