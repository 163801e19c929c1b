"""SSD's training objective.

See section 2.2, equations 1 to 3, of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.

Shapes: B images, P priors. A prior is positive if it is matched to a true box, and negative otherwise.
"""

import os
from typing import Annotated

import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn import functional as F

from detector.models.geometry import cxcywh_to_xyxy
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.output import SSDOutput
from detector.models.ssd.priors import encode
from detector.ranges import NonNegative, Positive, PositiveInt
from detector.structures import Loss, Targets

BACKGROUND = 0  # The first logit. Label n has logit n + 1.


class MultiBoxLoss(nn.Module):
    """The paper's equation 1: (confidence loss + alpha x localization loss) / the number of positive priors.

    iou_threshold: the IoU with a true box at which a prior becomes positive.
    negatives_per_positive: how many hard negatives an image contributes for each of its positives.
    priors_per_box: if given, a box lowers its own threshold until it has this many priors. It is not in the paper.
    localization_weight: the paper's alpha.
    """

    def __init__(
        self,
        iou_threshold: Annotated[Positive, Le(1)] = 0.5,
        negatives_per_positive: Positive = 3.0,
        priors_per_box: PositiveInt | None = None,
        localization_weight: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        self.iou_threshold = iou_threshold
        self.negatives_per_positive = negatives_per_positive
        self.priors_per_box = priors_per_box
        self.localization_weight = localization_weight

    def forward(self, output: SSDOutput, targets: Targets) -> Loss:
        offsets, logits, priors_cxcywh = output.offsets.float(), output.logits.float(), output.priors_cxcywh

        # 1. Match the priors to true boxes.
        matches = match_priors(targets, cxcywh_to_xyxy(priors_cxcywh), self.iou_threshold, self.priors_per_box)
        positive = matches != UNMATCHED  # (B, P)
        box_indices = matches.clamp(min=0)  # Negatives read box 0, and are masked out below.
        true_boxes = targets.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))  # (B, P, 4)
        true_classes = torch.where(positive, targets.labels.gather(1, box_indices) + 1, BACKGROUND)  # (B, P)

        # 2. Localization (equation 2): smooth L1 on the offsets of the positives.
        true_offsets = encode(true_boxes, priors_cxcywh, output.variances)
        box_errors = F.smooth_l1_loss(offsets, true_offsets, reduction="none").sum(dim=-1)  # (B, P)
        localization = self.localization_weight * (box_errors * positive).sum()

        from detector.boxes import iou
        from detector.models.ssd.priors import decode

        if os.environ.get("QUALITY"):
            from torchvision.ops import generalized_box_iou_loss

            boxes = decode(offsets[positive], priors_cxcywh.expand_as(offsets)[positive], output.variances)
            overlap = iou(boxes, true_boxes[positive])
            localization = float(os.environ.get("L1", 0.25)) * localization + 2 * generalized_box_iou_loss(
                boxes, true_boxes[positive], reduction="sum"
            )
            logp = logits.transpose(1, 2).log_softmax(1)
            q = torch.zeros_like(offsets[..., 0])
            q[positive] = overlap.detach() ** float(os.environ["QUALITY"])
            class_errors = -(q * logp.gather(1, true_classes[:, None])[:, 0] + (1 - q) * logp[:, 0])
            hard_negative = self.hard_negatives(class_errors.detach(), positive)
            confidence = float(os.environ.get("CW", 1)) * (class_errors * (positive | hard_negative)).sum()
            return Loss({"localization": localization, "confidence": confidence}, normalizer=positive.sum())
        # 3. Confidence (equation 3): cross-entropy on the classes of the positives and of the hardest negatives.
        class_errors = F.cross_entropy(logits.transpose(1, 2), true_classes, reduction="none")  # (B, P)
        hard_negative = self.hard_negatives(class_errors.detach(), positive)
        confidence = (class_errors * (positive | hard_negative)).sum()

        return Loss({"localization": localization, "confidence": confidence}, normalizer=positive.sum())

    def hard_negatives(self, class_errors: Tensor, positive: Tensor) -> Tensor:
        """Returns a mask (B, P) of each image's negatives with the largest errors: the paper's hard negative mining."""
        # An image with no boxes counts as having one positive, so that it too teaches what background is.
        wanted = self.negatives_per_positive * positive.sum(dim=1, keepdim=True).clamp(min=1)  # (B, 1)
        # Positives sort last. The sort is stable so that ties fall the same way on every device.
        hardest_first = class_errors.masked_fill(positive, -1).argsort(dim=1, descending=True, stable=True)
        ranks = torch.arange(positive.shape[1], device=positive.device)
        return torch.zeros_like(positive).scatter(1, hardest_first, ranks < wanted) & ~positive
