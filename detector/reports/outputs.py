"""Scores a split and writes what an evaluation leaves in its folder."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from detector.datasets.index import DatasetIndex
from detector.drawing import as_jpeg
from detector.evaluation.coco import write_coco_results
from detector.evaluation.devkit import write_devkit
from detector.evaluation.errors import ErrorAnalysis
from detector.evaluation.metrics import Metrics, metrics_tables, score, score_without_near_copies
from detector.evaluation.suspects import describe, find_suspects
from detector.ranges import PositiveInt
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
    report: bool

    def score(self, index: DatasetIndex, detections: Detections, final: bool = True) -> Metrics:
        """COCO's figures are slow, so during training they are computed only if they choose best.pt."""
        coco = (self.coco and final) or self.best_by.startswith("coco")
        return score(index, detections, coco, self.coco_backend)


def subject_of(settings: Settings, source: object) -> str:
    """Says which model and data are scored. `source` is the checkpoint, or the files of detections."""
    choices = settings.choices
    model = f" ({choices['model']} on {choices['backbone']})" if choices.get("model") else ""
    return f"{source}{model}, scored on {settings.data.get('root', choices['data'])}"


def write_evaluation(
    folder: Path,
    index: DatasetIndex,
    detections: Detections,
    metrics: Metrics,
    settings: EvaluationSettings,
    subject: str = "",
    curves: Curves | None = None,
    from_model: bool = True,
) -> None:
    """All but metrics.json. Detections that were read from files are not written out again.

    `metrics` gains the score without any near copies, and if it has no threshold yet, the best one on these images.
    """
    log.info("%s, %s:\n%s", metrics["split"], counted(metrics["images"], "image"), render(*metrics_tables(metrics)))
    metrics |= score_without_near_copies(index, detections, "coco_ap" in metrics, settings.coco_backend)
    analysis = ErrorAnalysis(index, detections, metrics.get("threshold"))
    metrics["threshold"], chosen_on = analysis.best.threshold, metrics.setdefault("threshold_chosen_on", index.name)
    log.info("The score threshold with the best F1 on %s is %.3f.", chosen_on, metrics["threshold"])
    suspects = find_suspects(analysis)
    entries = ",\n".join(json.dumps(describe(suspect, analysis)) for suspect in suspects)
    write_whole(folder / SUSPECTS_FILE, f"[\n{entries}\n]\n")
    if from_model:
        write_devkit(folder / "results", index, detections)
        if settings.coco:
            write_coco_results(folder / "results.json", index, detections)
        write_whole(folder / SHEET_FILE, as_jpeg(prediction_sheet(index, detections, analysis.best.threshold)))
    if settings.report:
        write_report(folder / REPORT_FILE, analysis, suspects, metrics, curves or {}, subject)


def write_metrics(folder: Path, metrics: Metrics) -> None:
    """The last thing that a verb writes, so that the file says that all else is there."""
    write_whole(
        folder / METRICS_FILE, json.dumps(metrics, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    )
