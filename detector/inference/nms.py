"""Non-maximum suppression for a whole batch, on the model's device."""

import torch
from torch import Tensor
from torchvision.ops import nms

from detector.inference.voting import voted_boxes
from detector.models.detector import Postprocessing
from detector.structures import Detections

# torchvision's NMS compares every pair that it is given, so a CPU wants small calls and a GPU few.
BOXES_PER_CALL = {"cpu": 256, "cuda": 16_384}


@torch.no_grad()
def select_detections(boxes: Tensor, scores: Tensor, settings: Postprocessing) -> Detections:
    """boxes (B, N, 4) and scores (B, N, C) -> each image's detections, best first.

    A box can be suppressed only by a better one, so the survivors among an image's best candidates are exactly
    its best survivors. NMS therefore starts with a few, and looks deeper only into images left short.
    """
    pending = torch.arange(len(scores), device=scores.device)
    best_of_box = scores.amax(dim=2)
    depth = 2 * settings.max_per_image
    parts = []
    while len(pending):
        box_numbers, labels, values = _best_candidates(scores, best_of_box, pending, depth, settings.score_threshold)
        candidates = boxes[pending[:, None], box_numbers]  # (B', K, 4)
        passing = values > settings.score_threshold
        survives = _suppress(candidates, labels, passing, scores.shape[2], settings)

        exhausted = passing.sum(dim=1) < depth
        done = exhausted | (survives.sum(dim=1) >= settings.max_per_image)
        reported = survives & done[:, None] & (survives.cumsum(dim=1) <= settings.max_per_image)
        row, rank = reported.nonzero(as_tuple=True)
        images, kept, kept_scores, kept_labels = (
            pending[row],
            candidates[row, rank],
            values[row, rank],
            labels[row, rank],
        )
        if settings.voters:
            kept = voted_boxes(images, kept, kept_scores, kept_labels, boxes, scores, settings.voters)
        columns = images, kept, kept_scores, kept_labels
        parts.append(Detections(*(column.cpu().numpy() for column in columns)))
        pending, depth = pending[~done], 4 * depth
    found = Detections.concatenate(parts)
    return found.select(found.images.argsort(kind="stable"))


def _best_candidates(
    scores: Tensor, best_of_box: Tensor, images: Tensor, depth: int, threshold: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The box, label and score of each image's best (box, class) pairs, best first: three of (B', K <= depth)."""
    # The K best pairs lie within the K boxes whose best class is best, which is a far smaller search.
    best_of_box = best_of_box[images]
    box_count = min(depth, int((best_of_box > threshold).sum(dim=1).max()))
    best_boxes = best_of_box.topk(box_count, dim=1, sorted=False).indices
    pairs = scores[images[:, None], best_boxes].flatten(1)
    values, places = pairs.topk(min(depth, int((pairs > threshold).sum(dim=1).max())), dim=1)
    return best_boxes.gather(1, places // scores.shape[2]), places % scores.shape[2], values


def _suppress(boxes: Tensor, labels: Tensor, passing: Tensor, num_classes: int, settings: Postprocessing) -> Tensor:
    """(B, K) candidates, best first -> (B, K): which survive NMS within their image and class."""
    survives = torch.zeros_like(passing)
    row, rank = passing.nonzero(as_tuple=True)
    if not len(row):
        return survives
    groups, order = (row * num_classes + labels[row, rank]).sort(stable=True)
    if settings.max_per_class:
        rank_in_class = torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
        allowed = rank_in_class < settings.max_per_class
        groups, order = groups[allowed], order[allowed]
    row, rank = row[order], rank[order]

    # Each group is moved to a place of its own, so one call serves many. Doubles keep the move exact enough.
    apart = boxes[row, rank].double()
    apart += groups[:, None] * (apart.max() - apart.min() + 1)
    priority = -rank.double()
    call_size = BOXES_PER_CALL.get(groups.device.type, BOXES_PER_CALL["cpu"])
    starts = torch.searchsorted(groups, groups[::call_size].contiguous()).unique().tolist()
    calls = zip(starts, [*starts[1:], len(groups)], strict=True)
    kept = torch.cat([low + nms(apart[low:high], priority[low:high], settings.nms_threshold) for low, high in calls])
    survives[row[kept], rank[kept]] = True
    return survives
