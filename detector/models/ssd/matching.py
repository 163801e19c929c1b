"""Decides which true box each prior must predict, for a whole batch at once.

See "Matching strategy" in section 2.2 of Liu et al., "SSD: Single Shot MultiBox Detector", arXiv:1512.02325.

Shapes: B images, G true boxes in each (padding included), P priors.
"""

import torch
from torch import Tensor

from detector.boxes import iou
from detector.structures import Targets

UNMATCHED = -1
MIN_THRESHOLD = 0.1  # A prior that overlaps a box by less than this hardly sees it.
BIDDING_ROUNDS = 8  # A fixed number, so that no shape or loop depends on the data.


@torch.no_grad()
def match_priors(targets: Targets, priors: Tensor, threshold: float, per_box: int | None = None) -> Tensor:
    """Returns (B, P): for each of the xyxy priors (P, 4), the index of its true box, or UNMATCHED.

    With `per_box`, which is not in the paper, a box that fewer priors reach lowers its own IoU threshold until that
    many do. In an image with no boxes nothing is matched.
    """
    overlaps = iou(targets.boxes[:, :, None], priors)  # (B, G, P); 0 on padding, which has no area

    # 1. Each prior takes the box that it overlaps most, if their IoU reaches the threshold.
    if per_box:
        last_wanted = overlaps.topk(min(per_box, len(priors)), dim=2).values[..., -1:]
        thresholds = last_wanted.clamp(MIN_THRESHOLD, threshold)  # (B, G, 1)
        best_overlap, best_box = torch.where(overlaps >= thresholds, overlaps, 0).max(dim=1)
        matches = torch.where(best_overlap > 0, best_box, UNMATCHED)
    else:
        best_overlap, best_box = overlaps.max(dim=1)
        matches = torch.where(best_overlap >= threshold, best_box, UNMATCHED)

    # 2. Each box also takes its own best prior, whatever their IoU, so that small and thin objects are learnt too.
    best_prior, has_won = _bid_for_best_priors(overlaps)
    box_indices = torch.arange(overlaps.shape[1], device=priors.device)
    claims = torch.where(has_won & targets.mask, box_indices, UNMATCHED)  # (B, G)
    # Taking the maximum keeps an empty claim from overwriting a real one to the same prior.
    claimed_by = torch.full_like(matches, UNMATCHED).scatter_reduce(1, best_prior, claims, "amax")
    return torch.where(claimed_by == UNMATCHED, matches, claimed_by)


def _bid_for_best_priors(overlaps: Tensor) -> tuple[Tensor, Tensor]:
    """Takes IoUs (B, G, P), and returns the prior that each box bid for last (B, G) and whether it won it (B, G).

    As in the authors' Caffe code, a prior that two boxes want goes to the higher IoU, or to the earlier box if they
    tie, and the loser moves on to its next best. Caffe hands out priors one at a time. Here all boxes bid at once, in
    rounds, which gives the same answer unless a box is outbid in every round.
    """
    _, num_boxes, num_priors = overlaps.shape
    rounds = min(BIDDING_ROUNDS, num_priors)
    best_overlaps, best_priors = overlaps.topk(rounds, dim=2)  # (B, G, rounds), best first
    box_indices = torch.arange(num_boxes, device=overlaps.device)
    rival_is_earlier = box_indices < box_indices[:, None]  # (G, G): a row for each box, a column for each rival
    times_outbid = torch.zeros_like(best_priors[..., :1])
    for _ in range(rounds):
        prior, bid = best_priors.gather(2, times_outbid), best_overlaps.gather(2, times_outbid)  # (B, G, 1)
        rival_prior, rival_bid = prior.mT, bid.mT  # (B, 1, G)
        rival_is_stronger = torch.where(rival_is_earlier, rival_bid >= bid, rival_bid > bid)
        outbid = ((rival_prior == prior) & rival_is_stronger).any(dim=2, keepdim=True)
        times_outbid = times_outbid + outbid
    return prior[..., 0], ~outbid[..., 0]
