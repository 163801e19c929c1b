"""Box voting: each box that NMS keeps becomes the mean of those that agree with it. It is in neither detector's paper.

See Gidaris and Komodakis, "Object Detection via a Multi-Region and Semantic Segmentation-Aware CNN Model", ICCV 2015,
arXiv:1505.01749. The errors of neighbouring priors partly cancel, which adds about 0.01 of AP and needs no training.
"""

import torch
from torch import Tensor

from detector.boxes import iou

MIN_IOU = 0.6
PAIRS_AT_ONCE = 1 << 21
TINY = 1e-20  # The square of a score can be too small for a float.


def voted_boxes(
    images: Tensor, kept: Tensor, kept_scores: Tensor, labels: Tensor, boxes: Tensor, scores: Tensor, voters: int
) -> Tensor:
    """Returns (K, 4) for K detections, given all boxes (B, N, 4) and scores (B, N, C) of their batch.

    A vote weighs the square of the voter's score for the detection's class. The detection has one more of its own.
    """
    best = scores.amax(dim=2).topk(min(voters, scores.shape[1]), dim=1).indices[..., None]
    boxes, votes = boxes.take_along_dim(best, dim=1), scores.take_along_dim(best, dim=1).square()
    voted = []
    for rows in torch.arange(len(kept), device=kept.device).split(max(PAIRS_AT_ONCE // boxes.shape[1], 1)):
        theirs, own = boxes[images[rows]], kept_scores[rows, None].square() + TINY  # (K', V, 4) and (K', 1)
        weights = votes[images[rows], :, labels[rows]] * (iou(kept[rows, None], theirs) > MIN_IOU)
        total = (weights[..., None] * theirs).sum(dim=1) + own * kept[rows]
        voted.append(total / (weights.sum(dim=1, keepdim=True) + own))
    return torch.cat(voted)
