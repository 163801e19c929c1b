"""SSD's training objective."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.errors import require_positive
from detector.models.geometry import around
from detector.models.ssd.cross_entropy import cross_entropy
from detector.models.ssd.head import SSDOutput
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.priors import encode
from detector.structures import Loss, Targets

BACKGROUND = 0


class MultiBoxLoss(nn.Module):
    """Smooth L1 on matched priors, and cross-entropy on them and on the hardest of the rest."""

    def __init__(
        self,
        iou_threshold: float = 0.5,
        negatives_per_positive: float = 3,
        priors_per_box: int | None = None,
        localization_weight: float = 1.0,
    ) -> None:
        super().__init__()
        require_positive(iou_threshold=iou_threshold, negatives_per_positive=negatives_per_positive)
        require_positive(priors_per_box=priors_per_box)
        self.iou_threshold = iou_threshold
        self.negatives_per_positive = negatives_per_positive
        self.priors_per_box = priors_per_box

    def forward(self, output: SSDOutput, targets: Targets, images_seen: Tensor) -> Loss:
        priors = around(output.priors_cxcywh[:, :2], output.priors_cxcywh[:, 2:])
        matches = match_priors(targets, priors, self.iou_threshold, self.priors_per_box)
        positive = matches != UNMATCHED  # (B, P)
        numbers = matches.clamp(min=0)
        classes = torch.where(positive, targets.labels.gather(1, numbers) + 1, BACKGROUND)

        offsets = encode(targets.boxes, numbers, output.priors_cxcywh, output.variances)
        box_errors = F.smooth_l1_loss(output.offsets.float(), offsets, reduction="none").sum(dim=-1)
        class_errors = cross_entropy(output.logits.float(), classes)
        negative = self.hard_negatives(class_errors.detach(), positive)
        sums = {
            "localization": (box_errors * positive).sum(),
            "confidence": (class_errors * (positive | negative)).sum(),
        }
        return Loss(sums, normalizer=positive.sum())

    def hard_negatives(self, class_errors: Tensor, positive: Tensor) -> Tensor:
        """(B, P) -> (B, P): in each image, the background priors with the largest errors."""
        # An image with no boxes counts as having one positive, so that it too teaches what background is.
        wanted = self.negatives_per_positive * positive.sum(dim=1, keepdim=True).clamp(min=1)
        is_wanted = torch.arange(positive.shape[1], device=positive.device) < wanted
        # Errors are never negative, so they order as their bits do. One sort of integers, by image and then by falling
        # error, is a radix sort, and several times as fast as sorting each image's floats.
        bits = class_errors.masked_fill(positive, -1).view(torch.int32)
        images = torch.arange(len(positive), device=positive.device)[:, None]
        hardest_first = (images * 2**32 - bits).flatten().argsort(stable=True)
        chosen = torch.zeros_like(positive).flatten().scatter(0, hardest_first, is_wanted.flatten())
        return chosen.view_as(positive) & ~positive
