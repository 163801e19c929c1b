"""The figures of docs/ssd.md."""

import torch
from torch.nn import functional as F

from detector.models.geometry import cxcywh_to_xyxy
from detector.models.ssd.loss import MultiBoxLoss
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.priors import PriorBox
from figures.canvas import COLORS, OBJECTS, TARGETS, outline, panels, save


def draw() -> None:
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
