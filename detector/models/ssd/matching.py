"""Decides which true box each prior must predict, for a whole batch at once.

See "Matching strategy" in section 2.2 of Liu et al., "SSD: Single Shot MultiBox Detector", arXiv:1512.02325.

Shapes: B images, G true boxes in each (padding included), P priors.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from detector.boxes import iou
from detector.models.geometry import few_at_a_time
from detector.structures import Targets

Assigner = Callable[[Targets, Tensor, float, int | None], Tensor]  # Anything that is called as `match_priors` is.
UNMATCHED = -1
MIN_THRESHOLD = 0.1  # A prior that overlaps a box by less than this hardly sees it.
BIDDING_ROUNDS = 8  # A fixed number, so that no shape or loop depends on the data.


@torch.no_grad()
def match_priors(targets: Targets, priors: Tensor, threshold: float, per_box: int | None = None) -> Tensor:
    """Returns (B, P): for each of the xyxy priors (P, 4), the index of its true box, or UNMATCHED.

    With `per_box`, which is not in the paper, a box that fewer priors reach lowers its own IoU threshold until that
    many do. In an image with no boxes nothing is matched.
    """
    rounds = min(BIDDING_ROUNDS, len(priors))
    best_overlap = priors.new_zeros(len(targets.boxes), len(priors))
    matches, favourites = torch.full_like(best_overlap, UNMATCHED, dtype=torch.long), []

    # 1. Each prior takes the box that it overlaps most, if their IoU reaches the threshold.
    for first, boxes in few_at_a_time(targets.boxes):
        overlaps = iou(boxes[:, :, None], priors)  # (B, G, P); 0 on padding, which has no area
        favourites.append(top := overlaps.topk(min(max(per_box or 0, rounds), len(priors)), dim=2))
        if per_box:
            thresholds = top.values[..., :per_box][..., -1:].clamp(MIN_THRESHOLD, threshold)  # (B, G, 1)
            overlaps = torch.where(overlaps >= thresholds, overlaps, 0)
        overlap, box = overlaps.max(dim=1)
        is_better = (overlap > best_overlap) & (overlap >= (0 if per_box else threshold))
        matches, best_overlap = torch.where(is_better, first + box, matches), best_overlap.maximum(overlap)

    # 2. Each box also takes its own best prior, whatever their IoU, so that small and thin objects are learnt too.
    best_overlaps, best_priors = (torch.cat(parts, dim=1)[..., :rounds] for parts in zip(*favourites, strict=True))
    best_prior, has_won = _bid_for_best_priors(best_overlaps, best_priors, len(priors))
    box_indices = torch.arange(targets.boxes.shape[1], device=priors.device)
    claims = torch.where(has_won & targets.mask, box_indices, UNMATCHED)  # (B, G)
    # Taking the maximum keeps an empty claim from overwriting a real one to the same prior.
    claimed_by = torch.full_like(matches, UNMATCHED).scatter_reduce(1, best_prior, claims, "amax")
    return torch.where(claimed_by == UNMATCHED, matches, claimed_by)


def _bid_for_best_priors(best_overlaps: Tensor, best_priors: Tensor, num_priors: int) -> tuple[Tensor, Tensor]:
    """Takes each box's best priors (B, G, rounds), and returns the one that it bid for last and whether it won it.

    As in the authors' Caffe code, a prior that two boxes want goes to the higher IoU, or to the earlier box if they
    tie, and the loser moves on to its next best. Caffe hands out priors one at a time. Here all boxes bid at once, in
    rounds, which gives the same answer unless a box is outbid in every round.
    """
    num_images, num_boxes, rounds = best_priors.shape
    box_indices = torch.arange(num_boxes, device=best_priors.device).expand(num_images, -1)
    times_outbid = torch.zeros_like(best_priors[..., :1])

    def largest_among_rivals(values: Tensor, prior: Tensor) -> Tensor:
        by_prior = values.new_zeros(num_images, num_priors).scatter_reduce(1, prior, values, "amax")
        return by_prior.gather(1, prior)

    for _ in range(rounds):
        prior, bid = (best.gather(2, times_outbid)[..., 0] for best in (best_priors, best_overlaps))  # (B, G)
        seniority = (num_boxes - box_indices) * (bid == largest_among_rivals(bid, prior))  # 0 for a lower bid
        has_won = seniority == largest_among_rivals(seniority, prior)
        times_outbid = times_outbid + ~has_won[..., None]
    return prior, has_won
