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
from detector.errors import DetectorError
from detector.evaluation.coco_ids import written_image_ids
from detector.runtime.files import write_whole
from detector.structures import Detections

Figures = dict[str, float | None]
FIGURES = (
    "coco_ap", "coco_ap50", "coco_ap75", "coco_ap_small", "coco_ap_medium", "coco_ap_large",
    "coco_ar1", "coco_ar10", "coco_ar100", "coco_ar_small", "coco_ar_medium", "coco_ar_large",
)  # fmt: skip
STANDARD_LIMIT = 100  # Detections of one class in one image.


def coco_scores(index: DatasetIndex, detections: Detections, backend: str = "auto") -> tuple[Figures, list[Figures]]:
    """Returns the twelve figures, and each class's APs. None stands where there is no object to score.

    COCO's limit of 100 detections would cap recall in more crowded images. If the data has such an image the limit
    is lifted, and `coco_ar100` is the recall with none.
    """
    if backend == "hotcoco" and not find_spec("hotcoco"):
        raise DetectorError("hotcoco is not installed: pip install hotcoco")
    fast = backend != "pycocotools" and find_spec("hotcoco")
    COCO = import_module("hotcoco" if fast else "pycocotools.coco").COCO
    COCOeval = import_module("hotcoco" if fast else "pycocotools.cocoeval").COCOeval

    image_ids = ranks_by_id(index) + 1

    def data_set(images: np.ndarray, boxes: np.ndarray, labels: np.ndarray, **columns: np.ndarray) -> Any:
        # Built directly, with ids from 1: loadRes fails on no detections, and an id of 0 counts as no match.
        columns |= {"image_id": image_ids[images], "category_id": labels + 1, "bbox": _xywh(boxes)}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number + 1, "width": 0, "height": 0} for number in range(len(index))],
            "categories": [{"id": label + 1, "name": str(label)} for label in range(len(index.classes))],
            "annotations": [dict(zip(columns, row, strict=True), id=id) for id, row in enumerate(rows, start=1)],
        }
        coco.createIndex()
        return coco

    images, boxes, scores, labels = detections
    with contextlib.redirect_stdout(io.StringIO()):
        truths = data_set(index.box_images, index.boxes, index.labels, area=index.areas, iscrowd=index.ignored * 1)
        found = data_set(images, boxes, labels, area=area(boxes), iscrowd=np.zeros_like(labels), score=scores)
        scorer = COCOeval(truths, found, "bbox")
        scorer.params.maxDets = [1, 10, detection_limit(index, detections)]
        scorer.evaluate()
        scorer.accumulate()

    # (IoU, recall, class, area, limit) and (IoU, class, area, limit). summarize() would assume a limit of 100.
    precision, recall = np.asarray(scorer.eval["precision"])[..., -1], np.asarray(scorer.eval["recall"])
    selections = [
        precision[..., 0], precision[0, ..., 0], precision[5, ..., 0], *(precision[..., size] for size in (1, 2, 3)),
        *(recall[..., 0, depth] for depth in (0, 1, 2)), *(recall[..., size, 2] for size in (1, 2, 3)),
    ]  # fmt: skip
    per_class = [{"coco_ap": _mean(own), "coco_ap50": _mean(own[0])} for own in np.moveaxis(precision[..., 0], 2, 0)]
    return dict(zip(FIGURES, map(_mean, selections), strict=True)), per_class


def ranks_by_id(index: DatasetIndex) -> np.ndarray:
    """(N,): each image's place in the order of the images' ids, by which COCO ranks equal scores."""
    return index.coco_ids.argsort(kind="stable").argsort()


def detection_limit(index: DatasetIndex, detections: Detections) -> int:
    most_objects = np.bincount(index.box_images * len(index.classes) + index.labels).max(initial=0)
    return STANDARD_LIMIT if most_objects <= STANDARD_LIMIT else max(len(detections.scores), STANDARD_LIMIT)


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
    write_whole(path, json.dumps(results))


def _xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], sizes(boxes)], axis=1)


def _mean(values: np.ndarray) -> float | None:
    scored = values[values > -1]
    return float(scored.mean()) if scored.size else None
