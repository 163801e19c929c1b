"""Scores a split and writes what an evaluation leaves in its folder."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.datasets.source import data_roots
from detector.drawing import as_jpeg
from detector.evaluation.coco import write_coco_results
from detector.evaluation.devkit import write_devkit
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.headlines import leading, title
from detector.evaluation.metrics import Metrics, metrics_tables, score, score_without_near_copies
from detector.evaluation.resampling import FEWEST_IMAGES, Resampled, intervals, resample, weighted_coco
from detector.evaluation.suspects import describe, find_suspects
from detector.evaluation.thresholds import choose_thresholds
from detector.images import PixelRange
from detector.ranges import Fraction, PositiveInt
from detector.reports.page import Curves, write_report
from detector.reports.pictures import prediction_sheet
from detector.runtime.console import render
from detector.runtime.files import write_whole
from detector.settings.value import Settings
from detector.structures import Detections
from detector.text import counted

log = logging.getLogger(__name__)

METRICS_FILE, REPORT_FILE, SUSPECTS_FILE = "metrics.json", "report.html", "label_errors.json"
SHEET_FILE = "predictions.jpg"
SCORING_FILES = (METRICS_FILE, REPORT_FILE, SUSPECTS_FILE)
EVALUATION_FILES: tuple[str, ...] = (*SCORING_FILES, "results", "results.json", SHEET_FILE)


@dataclass(frozen=True)
class EvaluationSettings:
    """The `evaluation` keys; configs/evaluation.yaml says what each does."""

    batch_size: PositiveInt | None
    coco: bool
    coco_backend: Literal["auto", "pycocotools", "hotcoco"]
    best_by: Literal["voc07_map", "voc_map", "coco_ap", "coco_ap50", "coco_ap75"]
    precision: Fraction
    report: bool

    def score(self, index: DatasetIndex, detections: Detections, final: bool = True) -> Metrics:
        """COCO's twelve figures are slow, so during training there are at most the three that may choose best.pt."""
        by_coco = self.best_by.startswith("coco")
        metrics = score(index, detections, final and (self.coco or by_coco), self.coco_backend)
        if by_coco and not final:
            once_each = weighted_coco(index, detections, np.ones((len(index), 1)))
            metrics |= {name: values.item() for name, values in once_each.items()}
        return metrics


def subject_of(settings: Settings, source: object) -> str:
    """Says which model and data are scored. `source` is the checkpoint, or the files of detections."""
    choices = settings.choices
    model = f" ({choices['model']} on {choices['backbone']})" if choices.get("model") else ""
    return f"{source}{model}, scored on {' and '.join(map(str, data_roots(settings))) or choices['data']}"


def write_evaluation(
    folder: Path,
    index: DatasetIndex,
    detections: Detections,
    metrics: Metrics,
    settings: EvaluationSettings,
    subject: str = "",
    curves: Curves | None = None,
    from_model: bool = True,
    pixel_range: PixelRange | None = None,
) -> Resampled:
    """All but metrics.json. Detections that were read from files are not written out again.

    `metrics` gains the intervals, the score without any near copies, and if it has no thresholds yet, those that suit
    these images. Returns the resampled scores, with which models are compared.
    """
    coco, best_by = "coco_ap" in metrics, settings.best_by
    resampled = resample(index, detections, coco)
    metrics["intervals"] = intervals(resampled)
    _log_scores(metrics, best_by)
    metrics |= score_without_near_copies(index, detections, coco, settings.coco_backend, best_by)
    if "threshold" not in metrics:
        metrics |= choose_thresholds(index, detections, settings.precision)
    _log_thresholds(metrics)
    analysis = ErrorAnalysis(index, detections, metrics["threshold"])
    suspects = find_suspects(analysis)
    entries = ",\n".join(json.dumps(describe(suspect, analysis)) for suspect in suspects)
    write_whole(folder / SUSPECTS_FILE, f"[\n{entries}\n]\n")
    if from_model:
        write_devkit(folder / "results", index, detections)
        if settings.coco:
            write_coco_results(folder / "results.json", index, detections)
        sheet = prediction_sheet(index, detections, metrics["threshold"], pixel_range)
        write_whole(folder / SHEET_FILE, as_jpeg(sheet))
    if settings.report:
        write_report(folder / REPORT_FILE, analysis, suspects, metrics, best_by, curves or {}, subject, pixel_range)
    return resampled


def _log_scores(metrics: Metrics, best_by: str) -> None:
    tables = render(*metrics_tables(metrics, best_by))
    log.info("%s, %s:\n%s", metrics["split"], counted(metrics["images"], "image"), tables)
    for name in leading(best_by):
        log.info("%s is %.4f, with a 95%% interval of %.4f to %.4f.", title(name), metrics[name],
                 *metrics["intervals"][name].values())  # fmt: skip
    if metrics["images"] < FEWEST_IMAGES:
        log.info("With fewer than %d images, a score is even less certain than its interval says.", FEWEST_IMAGES)


def _log_thresholds(metrics: Metrics) -> None:
    split, wanted = metrics["threshold_chosen_on"], metrics["thresholds"]["for_precision"]
    if metrics["thresholds"]["best_f1"]["overall"] is None:
        log.info("No detection on %s is correct, so the score threshold is the usual %g.", split, metrics["threshold"])
        return
    log.info("The score threshold with the best F1 on %s is %.3f.", split, metrics["threshold"])
    if point := wanted["overall"]:
        log.info("A precision of %g takes %.3f, where the recall is %.2f.", wanted["wanted"], point["threshold"],
                 point["recall"])  # fmt: skip
    else:
        log.info("No threshold gives a precision of %g.", wanted["wanted"])


def write_metrics(folder: Path, metrics: Metrics) -> None:
    """The last thing that a verb writes, so that the file says that all else is there."""
    write_whole(
        folder / METRICS_FILE, json.dumps(metrics, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    )
