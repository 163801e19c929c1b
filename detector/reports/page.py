"""report.html: one page that needs nothing else. The template escapes every name."""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.headlines import in_order, title
from detector.evaluation.metrics import Metrics, columns_of, format_figure
from detector.evaluation.resampling import FEWEST_IMAGES
from detector.evaluation.suspects import Suspect, describe
from detector.evaluation.thresholds import point_at
from detector.images import ImageError, PixelRange
from detector.reports.pictures import draw_close_up, draw_pair
from detector.runtime.files import write_whole
from detector.text import printable

# For each chart's title, its points in order: a "step" and a value for each line.
Curves = dict[str, list[dict[str, float]]]

WORST_SHOWN, SUSPECTS_SHOWN = 8, 12
MAX_POINTS = 400
RECALLS, THRESHOLDS = np.linspace(0, 1, 101), np.linspace(0, 1, 201)


def write_report(
    path: Path,
    analysis: ErrorAnalysis,
    suspects: list[Suspect],
    metrics: Metrics,
    best_by: str,
    curves: Curves,
    subject: str = "",
    pixel_range: PixelRange | None = None,
) -> None:
    """`subject` says which model and data the report is of."""
    index, confusion = analysis.index, analysis.confusion()
    occurring = np.flatnonzero((confusion.sum(axis=0) + confusion.sum(axis=1))[:-1])
    confusion = confusion[np.ix_([*occurring, -1], [*occurring, -1])]
    likely = [suspect for suspect in suspects if suspect.is_likely]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["figure"] = format_figure
    page = templates.get_template("report.html").render(
        metrics=metrics,
        subject=subject,
        headlines={name: title(name) for name in in_order(best_by) if name in metrics},
        too_few=len(index) < FEWEST_IMAGES,
        columns=[(key, heading) for key, _, heading in columns_of(metrics, best_by)],
        charts=[_chart(heading, points) for heading, points in curves.items() if len(points) > 1],
        by_threshold=_by_threshold(analysis),
        precision_recall={
            name: _polyline(RECALLS, curve.precision_at(RECALLS))
            for name, curve in zip(index.classes, analysis.curves, strict=True)
            if curve.objects
        },
        best=analysis.best,
        kinds=analysis.kinds(),
        confusion=confusion.tolist(),
        confused_names=[index.classes[label] for label in occurring],
        worst=_worst_images(analysis, pixel_range),
        suspects=[_suspect_entry(suspect, analysis, pixel_range) for suspect in likely[:SUSPECTS_SHOWN]],
        likely=len(likely),
        unlikely=len(suspects) - len(likely),
    )
    write_whole(path, printable(page))


def _chart(heading: str, points: list[dict[str, float]]) -> dict[str, Any]:
    names = [name for name in points[0] if name != "step"]
    table = np.array([[point[name] for name in ("step", *names)] for point in points])
    table = np.array([rows.mean(axis=0) for rows in np.array_split(table, min(len(table), MAX_POINTS))])
    steps, values = table[:, 0], table[:, 1:]
    # A loss's first moments would flatten the rest of its curve.
    top = np.ceil(1.1 * values[len(values) // 20 :].max() + 1e-9) if values.max() > 1 else 1
    lines = {
        name: _polyline(steps / points[-1]["step"], line / top) for name, line in zip(names, values.T, strict=True)
    }
    return {"title": heading, "top": top, "steps": points[-1]["step"], "lines": lines}


def _by_threshold(analysis: ErrorAnalysis) -> dict[str, str]:
    """The lines end with the highest score, beyond which there is no precision."""
    thresholds = THRESHOLDS[: np.searchsorted(THRESHOLDS, analysis.joint.scores.max(initial=-1), side="right")]
    points = [vars(point_at(analysis.joint, threshold)) for threshold in thresholds]
    return {name: _polyline(thresholds, np.array([p[name] for p in points])) for name in ("precision", "recall", "f1")}


def _polyline(x: np.ndarray, y: np.ndarray) -> str:
    """Fractions of a plot -> SVG points in a box of 100 by 100."""
    return " ".join(f"{100 * across:.1f},{100 * (1 - min(up, 1)):.1f}" for across, up in zip(x, y, strict=True))


def _worst_images(analysis: ErrorAnalysis, pixel_range: PixelRange | None) -> list[dict[str, Any]]:
    index, found = analysis.index, analysis.verdicts.detections
    wrong, missed = analysis.mistakes_per_image()

    def entry(image: int) -> dict[str, Any]:
        drawings = _data_urls(lambda: draw_pair(index, image, found, analysis.best.threshold, pixel_range))
        name = Path(index.paths[image]).name
        return {"name": name, "wrong": wrong[image], "missed": missed[image], "drawings": drawings}

    return [entry(n) for n in np.argsort(-(wrong + missed), kind="stable")[:WORST_SHOWN] if wrong[n] + missed[n]]


def _suspect_entry(suspect: Suspect, analysis: ErrorAnalysis, pixel_range: PixelRange | None) -> dict[str, Any]:
    index, found = analysis.index, analysis.verdicts.detections.select(np.array([suspect.detection]))
    drawings = _data_urls(lambda: draw_close_up(index, found, suspect.label_row, pixel_range))
    return describe(suspect, analysis) | {"name": Path(index.paths[suspect.image]).name, "drawings": drawings}


def _data_urls(draw: Callable[[], list[np.ndarray]]) -> list[str]:
    urls = []
    with suppress(ImageError):  # Files of detections can be scored with no images at hand.
        for drawing in draw():
            Image.fromarray(drawing).save(content := io.BytesIO(), "JPEG", quality=85)
            urls.append(f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}")
    return urls
