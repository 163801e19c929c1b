"""Scores a split and writes what an evaluation leaves in its folder."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from detector.data.index import DatasetIndex
from detector.drawing import save_picture
from detector.errors import require_choice, require_positive
from detector.evaluation.coco import write_coco_results
from detector.evaluation.devkit import write_devkit
from detector.evaluation.metrics import HEADLINES, Metrics, metrics_tables, score
from detector.evaluation.report.page import Curves, write_report
from detector.evaluation.report.pictures import prediction_sheet
from detector.runtime.console import render
from detector.runtime.files import atomic_write
from detector.structures import Detections

log = logging.getLogger(__name__)

METRICS_FILE = "metrics.json"


@dataclass(frozen=True)
class EvaluationSettings:
    """The `evaluation` keys; configs/evaluation.yaml says what each does."""

    batch_size: int | None = None
    coco: bool = True
    coco_backend: str = "auto"
    best_by: str = "voc07_map"
    report: bool = True

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size)
        require_choice("evaluation.best_by", self.best_by, HEADLINES)
        require_choice("evaluation.coco_backend", self.coco_backend, ["auto", "pycocotools", "hotcoco"])

    def score(self, index: DatasetIndex, detections: Detections, final: bool = True) -> Metrics:
        """COCO's figures are slow, so during training they are computed only if they choose best.pt."""
        coco = (self.coco and final) or self.best_by.startswith("coco")
        return score(index, detections, coco, self.coco_backend)


def write_evaluation(
    folder: Path,
    index: DatasetIndex,
    detections: Detections,
    metrics: Metrics,
    settings: EvaluationSettings,
    curves: Curves | None = None,
    from_model: bool = True,
) -> None:
    """Detections that were read from files, and not made by a model, are not written out again."""
    log.info("%s, %d images:\n%s", metrics["split"], metrics["images"], render(*metrics_tables(metrics)))
    with atomic_write(folder / METRICS_FILE) as file:
        file.write(json.dumps(metrics, indent=1, ensure_ascii=False).encode(errors="backslashreplace"))
    if from_model:
        write_devkit(folder / "results", index, detections)
        if settings.coco:
            write_coco_results(folder / "results.json", index, detections)
        save_picture(prediction_sheet(index, detections), folder / "predictions.jpg")
    if settings.report:
        write_report(folder / "report.html", index, detections, metrics, curves or {})
