"""COCO's twelve figures, and its result files."""

import contextlib
import io
import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from detector.boxes import area, sizes
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import LabelError
from detector.errors import DetectorError
from detector.evaluation.coco_ids import match_categories, match_images, written_image_ids
from detector.structures import Detections

FIGURES = (
    "coco_ap", "coco_ap50", "coco_ap75", "coco_ap_small", "coco_ap_medium", "coco_ap_large",
    "coco_ar1", "coco_ar10", "coco_ar100", "coco_ar_small", "coco_ar_medium", "coco_ar_large",
)  # fmt: skip
STANDARD_LIMIT = 100  # Detections of one class in one image.


def coco_scores(
    index: DatasetIndex, detections: Detections, backend: str = "auto"
) -> tuple[dict[str, float | None], list[float | None]]:
    """Returns the twelve figures, and each class's AP. None stands where there is no object to score.

    COCO's limit of 100 detections would cap recall in more crowded images. If the data has such an image the limit
    is lifted, and `coco_ar100` is the recall with none.
    """
    if backend == "hotcoco" and not find_spec("hotcoco"):
        raise DetectorError("hotcoco is not installed: pip install hotcoco")
    fast = backend != "pycocotools" and find_spec("hotcoco")
    COCO = import_module("hotcoco" if fast else "pycocotools.coco").COCO
    COCOeval = import_module("hotcoco" if fast else "pycocotools.cocoeval").COCOeval

    def data_set(annotations: list[dict[str, Any]]) -> Any:
        # Built directly, with ids from 1: loadRes fails on no detections, and an id of 0 counts as no match.
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number + 1, "width": 0, "height": 0} for number in range(len(index))],
            "categories": [{"id": label + 1, "name": str(label)} for label in range(len(index.classes))],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    # Equal scores are ranked by image id, so the images are numbered in the order of their own ids.
    image_ids = index.coco_ids.argsort(kind="stable").argsort() + 1
    truths = _annotations(
        image_ids[index.box_images], index.boxes, index.labels, area=index.areas, iscrowd=index.ignored * 1
    )
    found = _annotations(
        image_ids[detections.images],
        detections.boxes,
        detections.labels,
        area=area(detections.boxes),
        iscrowd=np.zeros_like(detections.labels),
        score=detections.scores,
    )
    most_objects = np.bincount(index.box_images * len(index.classes) + index.labels).max(initial=0)
    limit = STANDARD_LIMIT if most_objects <= STANDARD_LIMIT else max(len(found), STANDARD_LIMIT)
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(data_set(truths), data_set(found), "bbox")
        scorer.params.maxDets = [1, 10, limit]
        scorer.evaluate()
        scorer.accumulate()

    # (IoU, recall, class, area, limit) and (IoU, class, area, limit). summarize() would assume a limit of 100.
    precision, recall = np.asarray(scorer.eval["precision"])[..., -1], np.asarray(scorer.eval["recall"])
    selections = [
        precision[..., 0], precision[0, ..., 0], precision[5, ..., 0], *(precision[..., size] for size in (1, 2, 3)),
        *(recall[..., 0, depth] for depth in (0, 1, 2)), *(recall[..., size, 2] for size in (1, 2, 3)),
    ]  # fmt: skip
    per_class = [_mean(precision[:, :, label, 0]) for label in range(len(index.classes))]
    return dict(zip(FIGURES, map(_mean, selections), strict=True)), per_class


def write_coco_results(path: Path, index: DatasetIndex, detections: Detections) -> None:
    """Writes detections with the data set's own ids. Classes that it does not declare have none, and are left out.

    Where there is no COCO annotation file to look an id up in, each detection also names its class.
    """
    image_ids = written_image_ids(index)
    categories = [
        {"category_id": id} | ({} if index.states_image_ids else {"category_name": name})
        for id, name in zip(index.category_ids, index.classes, strict=True)
    ]
    columns = detections.images, detections.labels, _xywh(detections.boxes).round(3), detections.scores
    results = [
        {"image_id": image_ids[image], **categories[label], "bbox": box, "score": round(score, 8)}
        for image, label, box, score in zip(*(column.tolist() for column in columns), strict=True)
        if index.category_ids[label] is not None
    ]
    path.write_text(json.dumps(results))


def coco_results(entries: Any, index: DatasetIndex) -> Detections:
    """From the content of a results file. Raises LabelError."""
    if not isinstance(entries, list):
        raise LabelError("COCO results are a list of objects with image_id, category_id, bbox and score")
    table = np.array([_score_and_box(number, entry) for number, entry in enumerate(entries, 1)]).reshape(-1, 5)
    if len(faulty := np.flatnonzero(~np.isfinite(table).all(axis=1) | (table[:, 3:] < 0).any(axis=1))):
        raise LabelError(f"detection {faulty[0] + 1} has a negative size, or a number that is not finite")
    images = match_images(index, [entry["image_id"] for entry in entries])
    boxes = np.concatenate([table[:, 1:3], table[:, 1:3] + table[:, 3:]], axis=1)
    unlabelled = Detections(images, boxes, table[:, 0], np.zeros_like(images))
    return unlabelled._replace(labels=match_categories(index, entries, unlabelled))


def _score_and_box(number: int, entry: Any) -> tuple[float, ...]:
    try:
        x, y, width, height = map(float, entry["bbox"])
        if all(isinstance(entry[key], int | float | str) for key in ("image_id", "category_id")):
            return float(entry["score"]), x, y, width, height
    except (KeyError, TypeError, ValueError):
        pass
    raise LabelError(f"detection {number} needs an image_id, a category_id, a score and a bbox of four numbers")


def _annotations(
    image_ids: np.ndarray, boxes: np.ndarray, labels: np.ndarray, **more: np.ndarray
) -> list[dict[str, Any]]:
    columns = {
        "id": np.arange(len(boxes)) + 1,
        "image_id": image_ids,
        "category_id": labels + 1,
        "bbox": _xywh(boxes),
        **more,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def _xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], sizes(boxes)], axis=1)


def _mean(values: np.ndarray) -> float | None:
    scored = values[values > -1]
    return float(scored.mean()) if scored.size else None
