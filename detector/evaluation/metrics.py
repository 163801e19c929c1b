"""The figures in metrics.json, and their table."""

import hashlib
import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rich import box
from rich.table import Table
from rich.text import Text

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.evaluation.coco import FIGURES, coco_scores
from detector.evaluation.headlines import HEADLINES, in_order, leading, title
from detector.evaluation.voc import class_curves, judge
from detector.structures import Detections
from detector.text import one_line

log = logging.getLogger(__name__)

Metrics = dict[str, Any]
# For each mean, the key of each class's figure and the title of their column.
COLUMNS = {
    "voc07_map": ("voc07_ap", "VOC07 AP"),
    "voc_map": ("voc_ap", "VOC AP"),
    "coco_ap50": ("coco_ap50", "AP50"),
    "coco_ap": ("coco_ap", "AP50-95"),
}


def score(index: DatasetIndex, detections: Detections, coco: bool = False, coco_backend: str = "auto") -> Metrics:
    """Returns the figures, as fractions. A class with no objects in the split stays out of the means."""
    curves = class_curves(judge(index, detections), index.class_counts(~index.ignored))
    scored = [curve for curve in curves if curve.objects]
    if not scored:
        raise DetectorError(f"{index.name} has no objects to score on, other than difficult or crowd ones.")
    per_class: Metrics = {
        name: {
            "objects": curve.objects,
            "voc07_ap": curve.eleven_point_ap() if curve.objects else None,
            "voc_ap": curve.area_ap() if curve.objects else None,
        }
        for name, curve in zip(index.classes, curves, strict=True)
    }
    metrics: Metrics = {
        mean: float(np.mean([figures[COLUMNS[mean][0]] for figures in per_class.values() if figures["objects"]]))
        for mean in ("voc07_map", "voc_map")
    }
    if coco:
        figures, class_aps = coco_scores(index, detections, coco_backend)
        metrics |= figures
        for name, aps in zip(index.classes, class_aps, strict=True):
            per_class[name] |= aps
    return metrics | {"split": index.name, "images": len(index), "scored_on": _digest(index), "per_class": per_class}


def _digest(index: DatasetIndex) -> str:
    """Of the images' names and their labels. A model's list of classes, unlike in `fingerprint`, has no part in it."""
    names = [*index.ids.tolist(), *(index.classes[label] for label in index.labels.tolist())]
    arrays = b"".join(array.tobytes() for array in (index.starts, index.boxes, index.ignored))
    return hashlib.sha256(ascii(names).encode() + arrays).hexdigest()[:12]


def restricted(index: DatasetIndex, detections: Detections, kept: np.ndarray) -> tuple[DatasetIndex, Detections]:
    """The images that an (N,) mask keeps, and their detections."""
    found = detections.select(kept[detections.images])
    return index.select(kept), found._replace(images=(np.cumsum(kept) - 1)[found.images])


def score_without_near_copies(
    index: DatasetIndex, detections: Detections, coco: bool, coco_backend: str, best_by: str
) -> Metrics:
    """Entries for metrics.json, if the split has near copies of training images: which, and the others' figures."""
    if not index.near_copies:
        return {}
    metrics: Metrics = {"near_copies": index.near_copies}
    finding = f"Near copies of training images: {len(index.near_copies)} of these {len(index)}, named in metrics.json."
    rest, found = restricted(index, detections, ~np.isin(index.paths, [*index.near_copies]))
    if rest.ignored.all():
        log.warning("%s No objects are left to score without them.", finding)
        return metrics
    figures = score(rest, found, coco, coco_backend)
    headlines = {name: figures[name] for name in HEADLINES if name in figures}
    shown = (f"{title(name)} {format_figure(figures[name])}" for name in leading(best_by))
    log.warning("%s Without them: %s", finding, ", ".join(shown))
    return metrics | {"without_near_copies": {"images": len(rest), **headlines}}


def format_figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def columns_of(metrics: Metrics, best_by: str) -> list[tuple[str, str, str]]:
    """For a table of the classes: each column's key in `per_class`, that of its mean, and its title."""
    means = [mean for mean in in_order(best_by) if mean in COLUMNS and mean in metrics]
    return [(COLUMNS[mean][0], mean, COLUMNS[mean][1]) for mean in means]


def metrics_tables(metrics: Metrics, best_by: str) -> list[Table]:
    columns = columns_of(metrics, best_by)
    table = Table(box=box.SIMPLE, show_footer=True)
    table.add_column("Class", "mAP", overflow="fold")
    table.add_column("Objects", str(sum(row["objects"] for row in metrics["per_class"].values())), justify="right")
    for _, mean, heading in columns:
        table.add_column(heading, format_figure(metrics[mean]), justify="right")
    for name, row in metrics["per_class"].items():
        table.add_row(Text(one_line(name)), str(row["objects"]), *(format_figure(row[key]) for key, _, _ in columns))
    if "coco_ap" not in metrics:
        return [table]
    coco = Table(box=None, show_header=False, padding=(0, 2))
    for names in zip(FIGURES[:6], FIGURES[6:], strict=True):
        coco.add_row(*(cell for name in names for cell in (name, format_figure(metrics[name]))))
    return [table, coco]


def count_trained_on(index: DatasetIndex, trained_on: ArrayLike) -> dict[str, int]:
    """Warns of images whose content has one of these digests, and returns their count as an entry for metrics.json."""
    seen = np.flatnonzero(np.isin(index.content_digests, np.asarray(trained_on)))
    if len(seen):
        finding = f"The model was trained on {len(seen)} of these {len(index)} images"
        log.warning("%s, such as %s, so the scores flatter it.", finding, index.paths[seen[0]])
    return {"images_trained_on": len(seen)} if len(seen) else {}
