"""`select_detections` and `Reporting` in ONNX's operators."""

from typing import Any

from detector.inference.reporting import SAME_OBJECT_IOU, Reporting
from detector.inference.voting import MIN_IOU, TINY
from detector.interop.onnx_resizing import FLOAT, INT64
from detector.models.detector import Postprocessing


def select_detections(op: Any, boxes: Any, scores: Any, settings: Postprocessing, times: Any) -> dict[str, Any]:
    """boxes (B, N, 4) and scores (B, N, C) -> each image's best survivors, up to `times` the limit, padded with 0."""
    most = op.Mul(times, settings.max_per_image)
    by_class = op.Transpose(scores, perm=[0, 2, 1])
    if settings.max_per_class:  # All but each class's best become 0.
        per_class = op.Min(op.Mul(times, settings.max_per_class), op.Shape(scores, start=1, end=2))
        best, places = op.TopK(by_class, per_class, _outputs=2)
        by_class = op.ScatterElements(op.ConstantOfShape(op.Shape(by_class)), places, best, axis=2)

    # NMS lists the survivors of the whole batch as rows of (image, class, box).
    kept = op.NonMaxSuppression(boxes, by_class, most, float(settings.nms_threshold), float(settings.score_threshold))
    kept, kept_scores = (
        op.Pad(kept, op.Mul(most, [0, 0, 1, 0])),
        op.Pad(op.GatherND(by_class, kept), op.Mul(most, [0, 1])),
    )
    image_numbers = op.Range(0, op.Gather(op.Shape(scores), 0), 1)
    is_own = op.Equal(op.Unsqueeze(image_numbers, [1]), op.Gather(kept, 0, axis=1))
    best, places = op.TopK(op.Where(is_own, kept_scores, 0), most, _outputs=2)
    chosen = op.Gather(kept, places)
    found = {
        "boxes": op.GatherND(boxes, op.Gather(chosen, [2], axis=2), batch_dims=1),
        "scores": best,
        "labels": op.Gather(chosen, 1, axis=2),
        "counts": op.ReduceSum(op.Cast(op.Greater(best, 0), to=INT64), [1], keepdims=0),
    }
    if settings.voters:
        found["boxes"] = _voted_boxes(op, found, boxes, scores, settings.voters)
    return found


def _voted_boxes(op: Any, found: dict[str, Any], boxes: Any, scores: Any, voters: int) -> Any:
    """As `voted_boxes`. The rows that are padding in every image are left out of the work."""
    count = op.Max(op.ReduceMax(found["counts"]), 1)
    kept, own, labels = (op.Slice(found[name], [0], count, [1]) for name in ("boxes", "scores", "labels"))
    most = op.Min(op.Shape(scores, start=1, end=2), voters)
    _, best = op.TopK(op.ReduceMax(scores, [2], keepdims=0), most, _outputs=2)
    boxes, scores = (op.GatherND(each, op.Unsqueeze(best, [2]), batch_dims=1) for each in (boxes, scores))
    scores = op.GatherND(op.Transpose(scores, perm=[0, 2, 1]), op.Unsqueeze(labels, [2]), batch_dims=1)  # (B, K, V)

    agrees = _overlap(op, kept, boxes, MIN_IOU)
    weights, own = op.Mul(op.Mul(scores, scores), op.Cast(agrees, to=FLOAT)), op.Unsqueeze(op.Mul(own, own), [2])
    own = op.Add(own, TINY)
    voted = op.Div(op.Add(op.MatMul(weights, boxes), op.Mul(own, kept)), op.Add(op.ReduceSum(weights, [2]), own))
    return op.Pad(voted, op.Mul(op.Sub(op.Shape(found["scores"], start=1), count), [0, 0, 0, 0, 1, 0]))


def reported_first(op: Any, found: dict[str, Any], reporting: Reporting) -> dict[str, Any]:
    """Moves the detections that are reported to the front, and counts only those. The others are what mAP needs."""
    scores, labels = found["scores"], found["labels"]
    passes = op.Greater(scores, op.Gather(op.Constant(value_floats=[*reporting.thresholds]), labels))
    rows = op.Shape(scores, start=1)
    if reporting.one_class:
        # Rows are sorted by score, so only those down to the last that passes can matter.
        places = op.Range(0, op.Gather(rows, 0), 1)
        count = op.Add(op.ReduceMax(op.Where(passes, places, 0), keepdims=0), [1])
        boxes, own_labels, passing = (op.Slice(each, [0], count, [1]) for each in (found["boxes"], labels, passes))
        places = op.Slice(places, [0], count)
        is_rival = op.And(op.Unsqueeze(passing, [1]), op.Less(places, op.Unsqueeze(places, [1])))
        is_rival = op.And(is_rival, op.Not(op.Equal(op.Unsqueeze(own_labels, [1]), op.Unsqueeze(own_labels, [2]))))
        rivals = op.ReduceSum(
            op.Cast(op.And(is_rival, _overlap(op, boxes, boxes, SAME_OBJECT_IOU)), to=FLOAT), [2], keepdims=0
        )
        passes = op.And(passes, op.Equal(op.Pad(rivals, op.Mul(op.Sub(rows, count), [0, 0, 0, 1])), 0))
    _, order = op.TopK(op.Where(passes, scores, op.Sub(scores, 2)), rows, _outputs=2)
    moved = {
        name: op.GatherND(found[name], op.Unsqueeze(order, [2]), batch_dims=1) for name in ("boxes", "scores", "labels")
    }
    return moved | {"counts": op.ReduceSum(op.Cast(passes, to=INT64), [1], keepdims=0)}


def _overlap(op: Any, first: Any, second: Any, threshold: float) -> Any:
    """(B, K, 4) and (B, V, 4) -> (B, K, V): whether their IoU exceeds the threshold."""
    ours = [op.Gather(first, [side], axis=2) for side in range(4)]
    theirs = [op.Unsqueeze(op.Gather(second, side, axis=2), [1]) for side in range(4)]
    shared = op.Mul(*(op.Relu(op.Sub(op.Min(ours[n + 2], theirs[n + 2]), op.Max(ours[n], theirs[n]))) for n in (0, 1)))
    areas = (op.Mul(op.Sub(box[2], box[0]), op.Sub(box[3], box[1])) for box in (ours, theirs))
    return op.Greater(shared, op.Mul(op.Sub(op.Add(*areas), shared), threshold))
