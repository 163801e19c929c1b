"""What `check` writes, draws and prints."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from rich import box
from rich.table import Table
from rich.text import Text

from detector.datasets.audit import Audit
from detector.datasets.labels import list_problems
from detector.datasets.source import PURPOSES
from detector.drawing import as_jpeg, class_color, tile
from detector.errors import DetectorError
from detector.fitting.coverage import Coverage
from detector.preprocessing import width_height
from detector.reports.pictures import draw_truth, spread
from detector.runtime.console import render
from detector.runtime.files import atomic_write, write_whole
from detector.text import counted, one_line

log = logging.getLogger(__name__)

MAX_POINTS, MAX_IN_LEGEND = 20_000, 24


def report_audit(audit: Audit, coverage: Coverage | None, advice: str | None, folder: Path) -> None:
    """Writes check.json and the charts into `folder` and prints the findings. Errors in the data are then raised."""
    summary = audit.summary()
    write_whole(folder / "check.json", json.dumps(summary, indent=1))
    with warnings.catch_warnings(action="ignore"):  # Of scripts that the font lacks.
        _draw_audit(audit, coverage, folder)

    log.info("%s", render(_table_of_counts(summary)))
    for role, counts in summary["used"].items():
        log.info("%s uses %s: %s", PURPOSES[role], counts["split"], counted(counts["images"], "image"))
    if unused := list(summary["pictures"].values()).count("unused"):
        log.info("Not used: %s", counted(unused, "image"))
    errors, doubts = ([p for p in audit.problems if p.severity == kind] for kind in ("error", "warning"))
    if doubts:
        log.warning("In the data:\n%s", list_problems(doubts))
    if advice:
        log.info("%s", advice)
    log.info("check.json and the charts are in %s", folder)
    if errors:
        raise DetectorError(f"The data cannot be trained on as it is ({len(errors)} to mend):\n{list_problems(errors)}")


def _table_of_counts(summary: dict[str, Any]) -> Table:
    columns = summary["splits"] | {"all": summary}
    table = Table("", box=box.SIMPLE)
    for name in columns:
        table.add_column(Text(name), justify="right")
    for key in ("images", "boxes"):
        table.add_row(key, *(str(counts[key]) for counts in columns.values()), end_section=key == "boxes")
    for name in summary["classes"]:
        table.add_row(Text(name), *(str(counts["per_class"][name]) for counts in columns.values()))
    return table


def _draw_audit(audit: Audit, coverage: Coverage | None, folder: Path) -> None:
    index = audit.index
    colors = np.array([class_color(label) for label in range(len(index.classes))]).reshape(-1, 3) / 300
    counts = index.class_counts(np.ones(len(index.labels), bool))

    figure = Figure((7, 1.5 + 0.22 * len(counts)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(counts)), counts, color=colors), padding=2)
    axes.set_yticks(range(len(counts)), index.classes, parse_math=False)
    axes.set(title="Boxes of each class", ylim=(len(counts) - 0.3, -0.7), xlim=(0, 1.12 * counts.max(initial=1)))
    _save(figure, folder / "class_counts.png")

    if coverage:
        _draw_box_sizes(coverage, counts, colors, folder)
    else:
        (folder / "box_sizes.png").unlink(missing_ok=True)  # It shows the data of an earlier run.
    if readable := np.flatnonzero(audit.readable).tolist():
        sheet = tile([draw_truth(index, readable[n]) for n in spread(len(readable))])
        write_whole(folder / "samples.jpg", as_jpeg(sheet))
    else:
        (folder / "samples.jpg").unlink(missing_ok=True)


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
    _save(figure, folder / "box_sizes.png")


def _save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)
