"""The worked example of average precision in docs/nms-and-map.md: six circles, and eight detections of them."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from detector.boxes import centres, sizes
from detector.evaluation.voc import IOU_THRESHOLD, RECALL_LEVELS, Curve, first_claims, nearest_boxes
from figures.canvas import caption, outline, save

CIRCLES = np.array(
    [
        [20, 30, 100, 110],
        [150, 70, 240, 160],
        [290, 30, 370, 110],
        [430, 80, 510, 160],
        [550, 30, 610, 90],
        [535, 150, 590, 205],
    ]
)
DETECTIONS = np.array(
    [
        [22, 27, 103, 108],
        [140, 60, 230, 152],
        [161, 81, 253, 173],
        [298, 38, 376, 120],
        [30, 140, 90, 190],
        [440, 66, 520, 148],
        [310, 150, 380, 195],
        [575, 55, 630, 125],
    ]
)
SCORES = np.array([0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3])
COCO_IOUS, COCO_RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
RIGHT, WRONG, BLUE = "#2eb85c", "#ff6b5e", "#1f5fbf"

NEAREST, OVERLAPS = nearest_boxes(DETECTIONS, np.zeros(len(DETECTIONS), int), CIRCLES, np.zeros(len(CIRCLES), int))


def curve_at(iou_threshold: float) -> Curve:
    return Curve(SCORES, first_claims(NEAREST, iou_threshold <= OVERLAPS), len(CIRCLES))


def draw() -> None:
    curve = curve_at(IOU_THRESHOLD)
    draw_matching(curve)
    draw_curve(curve)
    draw_averages(curve)
    draw_coco()


def draw_matching(curve: Curve) -> None:
    _, axes = plt.subplots(figsize=(9.6, 3.5), layout="constrained")
    for circle in CIRCLES:
        axes.add_patch(Ellipse(tuple(centres(circle)), *sizes(circle), color="#cfd8dc"))
    outline(axes, CIRCLES, "#78909c", width=1)
    for rank, (box, score, correct) in enumerate(zip(DETECTIONS.tolist(), SCORES, curve.correct, strict=True), start=1):
        color = RIGHT if correct else WRONG
        outline(axes, np.array([box]), color, width=2)
        caption(axes, box[0] + 1, box[1 if correct else 3], f"#{rank}: {score:.2f}", color, above=correct)
    axes.set(xlim=(0, 645), ylim=(215, 5), xticks=[], yticks=[], aspect=1)
    axes.set_title("True boxes in grey, true positives in green and false positives in red", fontsize=11)
    save("matching-detections.png")


def draw_curve(curve: Curve) -> None:
    _, axes = plt.subplots(figsize=(6, 3.9), layout="constrained")
    ranks = np.arange(1, len(SCORES) + 1)
    precision = curve.correct.cumsum() / ranks
    axes.plot(curve.recall, precision, color="#90a4ae", linestyle="--", label="after each detection")
    _plot_envelope(axes, curve, "The precision-recall curve")
    axes.scatter(curve.recall, precision, color=np.where(curve.correct, RIGHT, WRONG), zorder=3)
    for rank, x, y, correct in zip(ranks, curve.recall, precision, curve.correct, strict=True):
        axes.annotate(f"#{rank}", (x, y), xytext=(4, 5) if correct else (-21, -8), textcoords="offset points")
    axes.legend(loc="lower left")
    save("precision-recall.png")


def draw_averages(curve: Curve) -> None:
    _, (points, area) = plt.subplots(1, 2, figsize=(9.6, 3.5), layout="constrained")
    _plot_envelope(points, curve, f"11-point AP: the mean of these heights, {curve.eleven_point_ap():.3f}")
    points.stem(RECALL_LEVELS, curve.precision_at(RECALL_LEVELS), linefmt="C1:", markerfmt="C1o", basefmt=" ")
    _plot_envelope(area, curve, f"Area AP: the shaded area, {curve.area_ap():.3f}")
    area.stairs(curve.best_precision, [0, *curve.recall], fill=True, color=BLUE, alpha=0.2)
    save("average-precision.png")


def draw_coco() -> None:
    aps = [curve_at(threshold).precision_at(COCO_RECALLS).mean() for threshold in COCO_IOUS]
    _, axes = plt.subplots(figsize=(7, 3.3), layout="constrained")
    axes.bar_label(axes.bar([f"{threshold:.2f}" for threshold in COCO_IOUS], aps, color="#9db9e3"), fmt="%.2f")
    axes.axhline(float(np.mean(aps)), color="C1", linestyle="--", label=f"COCO's AP is their mean, {np.mean(aps):.3f}")
    axes.set(xlabel="The IoU that a true positive needs", ylabel="AP", ylim=(0, 0.85))
    axes.legend()
    save("coco-ap.png")


def _plot_envelope(axes: Axes, curve: Curve, title: str) -> None:
    heights, edges = [*curve.best_precision, 0], [0, *curve.recall, 1]
    axes.stairs(heights, edges, baseline=None, color=BLUE, linewidth=2, label="interpolated")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(-0.02, 1.02), ylim=(-0.03, 1.12))
    axes.set_title(title, fontsize=11)
