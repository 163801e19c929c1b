"""Which true box each prior must predict, for a whole batch at once."""

import torch
from torch import Tensor

from detector.boxes import iou
from detector.models.geometry import planar
from detector.structures import Targets

UNMATCHED = -1
# How many of its best priors a box may try for. Fixed, so that no shape depends on the data.
CHOICES = 8
MIN_OVERLAP = 0.1  # No box lowers its threshold further: such a prior hardly sees it.


@torch.no_grad()
def match_priors(targets: Targets, priors: Tensor, threshold: float = 0.5, per_box: int | None = None) -> Tensor:
    """priors (P, 4) xyxy -> (B, P): the number of each prior's box, or UNMATCHED.

    A prior takes the box that it overlaps most, if their IoU reaches `threshold`. Every box also takes its own
    best prior, whatever the IoU. In an image with no boxes nothing is matched.

    With `per_box`, which is not in the paper, a box that fewer priors reach lowers its own threshold until that
    many do.
    """
    overlaps = iou(targets.boxes[:, :, None], planar(priors))  # (B, G, P); padding has no area, so it is 0 there
    if per_box:
        last_wanted = overlaps.topk(min(per_box, len(priors)), dim=2).values[..., -1:]
        reached = overlaps >= last_wanted.clamp(MIN_OVERLAP, threshold)
        best_overlap, best_box = (overlaps * reached).max(dim=1)
        matches = torch.where(best_overlap > 0, best_box, UNMATCHED)
    else:
        best_overlap, best_box = overlaps.max(dim=1)
        matches = torch.where(best_overlap >= threshold, best_box, UNMATCHED)

    own_prior, has_own = _share_out_best_priors(overlaps)
    numbers = torch.arange(overlaps.shape[1], device=priors.device)
    claims = torch.where(has_own & targets.mask, numbers, UNMATCHED)
    owners = torch.full_like(matches, UNMATCHED).scatter_reduce(1, own_prior, claims, "amax")
    return torch.where(owners == UNMATCHED, matches, owners)


def _share_out_best_priors(overlaps: Tensor) -> tuple[Tensor, Tensor]:
    """(B, G, P) -> each box's own prior (B, G), and whether it got one (B, G).

    As in Caffe, a prior that two boxes want goes to the higher IoU (of equals, to the earlier box), and the
    loser moves on to its next best. Caffe hands priors out one at a time; here all the boxes ask at once, in
    rounds, which settles on the same answer. A box still outbid after CHOICES rounds goes without.
    """
    num_boxes = overlaps.shape[1]
    choice_overlaps, choices = overlaps.topk(min(CHOICES, overlaps.shape[2]), dim=2)
    numbers = torch.arange(num_boxes, device=overlaps.device)
    is_earlier = numbers < numbers[:, None]  # (box, rival)
    losses = torch.zeros_like(choices[..., :1])
    for _ in range(choices.shape[2]):
        wanted, bid = choices.gather(2, losses), choice_overlaps.gather(2, losses)  # (B, G, 1)
        is_stronger = torch.where(is_earlier, bid.mT >= bid, bid.mT > bid)
        outbid = ((wanted.mT == wanted) & is_stronger).any(dim=2, keepdim=True)
        losses = losses + outbid
    return wanted[..., 0], ~outbid[..., 0]
