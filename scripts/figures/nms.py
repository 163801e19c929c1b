"""The figures of IoU and of non-maximum suppression in docs/nms-and-map.md."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.patches import Rectangle

from detector.boxes import iou, sizes
from detector.inference.nms import select_detections
from detector.models.detector import Postprocessing
from detector.structures import Detections
from figures.canvas import COLORS, OBJECTS, TARGETS, caption, outline, panels, save

CANDIDATES_PER_OBJECT = 8


def draw() -> None:
    draw_iou()
    draw_suppression()


def draw_iou() -> None:
    truth = np.array([0.1, 0.1, 0.6, 0.6])
    _, row = plt.subplots(1, 4, figsize=(9.6, 2.7), layout="constrained")
    for axes, shift in zip(row, (0.287, 0.092, 0.037, 0.0135), strict=True):
        found = truth + shift
        axes.add_patch(Rectangle((found[0], found[1]), *(truth[2:] - found[:2]), color="#cfd8dc"))
        outline(axes, truth[None], "#1f5fbf", width=2)
        outline(axes, found[None], "#d1620a", width=2)
        axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect=1, title=f"IoU {iou(truth, found):.2f}")
    save("iou.png")


def draw_suppression() -> None:
    """The candidates stand in for a network's: copies of the true boxes, which score less the further they moved."""
    classes = sorted({name for name, _ in OBJECTS})
    labels = np.repeat([classes.index(name) for name, _ in OBJECTS], CANDIDATES_PER_OBJECT)
    truths = TARGETS.boxes[TARGETS.mask].numpy().repeat(CANDIDATES_PER_OBJECT, axis=0)
    boxes = truths + np.tile(sizes(truths), 2) * np.random.default_rng(0).uniform(-0.17, 0.17, truths.shape)
    boxes = boxes.clip(0.005, 0.995)  # Just inside the picture, so that every edge shows.
    scores = np.eye(len(classes))[labels] * iou(boxes, truths)[:, None]

    def survivors(nms_threshold: float) -> Detections:
        settings = Postprocessing(score_threshold=0.01, nms_threshold=nms_threshold, max_per_image=200)
        return select_detections(torch.tensor(boxes)[None], torch.tensor(scores)[None], settings)

    loose, usual = survivors(0.7), survivors(0.45)
    row = panels(
        f"Before NMS: {len(boxes)} candidates",
        f"After NMS at 0.45: {len(usual.boxes)} detections",
        f"After NMS at 0.7: {len(loose.boxes)} detections",
    )
    shown = [(boxes, labels), (usual.boxes, usual.labels), (loose.boxes, loose.labels)]
    for axes, (own_boxes, own_labels) in zip(row, shown, strict=True):
        for label in range(len(classes)):
            outline(axes, own_boxes[own_labels == label], COLORS[label], width=1)
    for box, score, label in zip(usual.boxes, usual.scores, usual.labels, strict=True):
        caption(row[1], box[0], box[1], f"{classes[label]} {score:.2f}", COLORS[label], above=False)
    save("nms.jpg")
