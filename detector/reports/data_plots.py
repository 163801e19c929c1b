"""Charts of a data set."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from detector.datasets.audit import Audit
from detector.drawing import class_color, save_image, tile
from detector.fitting.coverage import Coverage
from detector.preprocessing import width_height
from detector.reports.pictures import draw_truth, spread
from detector.text import one_line

MAX_POINTS, MAX_IN_LEGEND = 20_000, 24


def draw_audit(audit: Audit, coverage: Coverage | None, folder: Path) -> None:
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

    if coverage:
        _draw_box_sizes(coverage, counts, colors, folder)
    if readable := np.flatnonzero(audit.readable).tolist():
        save_image(tile([draw_truth(index, readable[n]) for n in spread(len(readable))]), folder / "samples.jpg")


def _draw_box_sizes(coverage: Coverage, counts: np.ndarray, colors: np.ndarray, folder: Path) -> None:
    index = coverage.index
    input_size = width_height(coverage.settings.model.size)
    shown = slice(None, None, len(coverage.objects.shapes) // MAX_POINTS + 1)
    figure = Figure((8, 6.5), layout="constrained")
    axes = figure.subplots()
    widths, heights = coverage.objects.shapes[shown].T
    axes.scatter(widths, heights, s=6, c=colors[coverage.objects.labels[shown]], alpha=0.5, linewidths=0)
    commonest = np.argsort(-counts, kind="stable")[:MAX_IN_LEGEND]
    marks = [axes.scatter([], [], s=30, color=colors[label]) for label in commonest]
    marks.append(axes.scatter(*coverage.priors.T, marker="x", color="black"))
    axes.set(xscale="log", yscale="log", xlabel="width in pixels", ylabel="height in pixels")
    axes.set_title("Box sizes at the model's input of {} x {} pixels".format(*input_size))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    names = [*(one_line(index.classes[label])[:30] for label in commonest), "priors or anchors"]
    for text in figure.legend(marks, names, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(folder / "box_sizes.png", dpi=110)
