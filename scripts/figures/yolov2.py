"""The figures of docs/yolov2.md."""

import numpy as np
import torch
from matplotlib.patches import Rectangle
from omegaconf import OmegaConf

from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.loss import YoloLoss
from detector.models.yolov2.target import build_target
from figures.canvas import COLORS, REPOSITORY, TARGETS, outline, panels, save


def draw() -> None:
    anchors = torch.tensor(OmegaConf.load(REPOSITORY / "configs/model/published/yolov2.yaml").model.head.anchors)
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
