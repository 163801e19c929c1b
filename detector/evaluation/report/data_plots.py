"""Charts of a data set."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from detector.data.audit import Audit
from detector.drawing import class_color, save_image, tile
from detector.evaluation.report.pictures import draw_truth, spread

MAX_POINTS = 20_000


def draw_audit(audit: Audit, folder: Path) -> None:
    index = audit.index
    colors = np.array([class_color(label) for label in range(len(index.classes))]).reshape(-1, 3) / 300
    counts = index.class_counts(np.ones(len(index.labels), bool))

    figure = Figure((7, 1.5 + 0.22 * len(counts)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(counts)), counts, color=colors), padding=2)
    axes.set_yticks(range(len(counts)), index.classes, parse_math=False)
    axes.set(title="Boxes of each class", ylim=(len(counts) - 0.3, -0.7), xlim=(0, 1.12 * counts.max(initial=1)))
    with warnings.catch_warnings(action="ignore"):  # Of scripts that the font lacks.
        figure.savefig(folder / "class_counts.png", dpi=110)

    shown = slice(None, None, len(audit.box_shapes) // MAX_POINTS + 1)
    figure = Figure((6.5, 6.5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(
        audit.box_shapes[shown, 0],
        audit.box_shapes[shown, 1],
        s=6,
        c=colors[audit.box_labels[shown]],
        alpha=0.5,
        linewidths=0,
    )
    axes.scatter(*audit.prior_shapes.T, marker="x", color="black", label="priors or anchors")
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="width",
        ylabel="height",
        title="Box sizes as fractions of the input, by class",
    )
    axes.legend(loc="lower right")
    figure.savefig(folder / "box_sizes.png", dpi=110)

    if len(readable := np.flatnonzero(audit.readable)):
        save_image(tile([draw_truth(index, readable[n]) for n in spread(len(readable))]), folder / "samples.jpg")
