"""SSD's training objective.

See section 2.2, equations 1 to 3, of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.

Shapes: B images, P priors. A prior is positive if it is matched to a true box, and negative otherwise.
"""

from typing import Annotated

import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn import functional as F

from detector.boxes import iou
from detector.models.geometry import cxcywh_to_xyxy, generalized_iou
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.output import SSDOutput
from detector.models.ssd.priors import decode, encode
from detector.ranges import NonNegative, Positive, PositiveInt
from detector.structures import Loss, Targets

BACKGROUND = 0  # The first logit. Label n has logit n + 1.
L1_SHARE, GIOU_WEIGHT = 0.25, 2.0  # With `iou_aware`.


class MultiBoxLoss(nn.Module):
    """The paper's equation 1: (confidence loss + alpha x localization loss) / the number of positive priors.

    iou_threshold: the IoU with a true box at which a prior becomes positive.
    negatives_per_positive: how many hard negatives an image contributes for each of its positives.
    priors_per_box: if given, a box lowers its own threshold until it has this many priors. It is not in the paper.
    localization_weight: the paper's alpha.
    iou_aware: adds a GIoU term, and makes a score predict its box's IoU, so that NMS keeps the tightest box. It is not
        in the paper: see Li et al., "Generalized Focal Loss", arXiv:2006.04388.
    """

    def __init__(
        self,
        iou_threshold: Annotated[Positive, Le(1)] = 0.5,
        negatives_per_positive: Positive = 3.0,
        priors_per_box: PositiveInt | None = None,
        localization_weight: NonNegative = 1.0,
        iou_aware: bool | None = None,
    ) -> None:
        super().__init__()
        self.iou_threshold = iou_threshold
        self.negatives_per_positive = negatives_per_positive
        self.priors_per_box = priors_per_box
        self.localization_weight = localization_weight
        self.iou_aware = iou_aware

    def forward(self, output: SSDOutput, targets: Targets) -> Loss:
        offsets, logits, priors_cxcywh = output.offsets.float(), output.logits.float(), output.priors_cxcywh

        # 1. Match the priors to true boxes.
        matches = match_priors(targets, cxcywh_to_xyxy(priors_cxcywh), self.iou_threshold, self.priors_per_box)
        positive = matches != UNMATCHED  # (B, P)
        box_indices = matches.clamp(min=0)  # Negatives read box 0, and are masked out below.
        true_boxes = targets.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))  # (B, P, 4)
        true_classes = torch.where(positive, targets.labels.gather(1, box_indices) + 1, BACKGROUND)  # (B, P)

        # 2. Localization (equation 2) is smooth L1 on the offsets, and confidence (equation 3) is cross-entropy.
        true_offsets = encode(true_boxes, priors_cxcywh, output.variances)
        box_errors = F.smooth_l1_loss(offsets, true_offsets, reduction="none").sum(dim=-1)  # (B, P)
        log_probabilities = logits.transpose(1, 2).log_softmax(dim=1)  # (B, 1 + C, P)
        class_errors = F.nll_loss(log_probabilities, true_classes, reduction="none")  # (B, P)
        if self.iou_aware:
            boxes = decode(offsets, priors_cxcywh, output.variances)
            box_errors = L1_SHARE * box_errors + GIOU_WEIGHT * (1 - generalized_iou(boxes, true_boxes))
            # A positive learns its class only as far as its box is right, and the background for the rest.
            class_errors = torch.lerp(-log_probabilities[:, BACKGROUND], class_errors, iou(boxes.detach(), true_boxes))

        # 3. Boxes count for the positives, and classes for the positives and the hardest negatives.
        localization = self.localization_weight * (box_errors * positive).sum()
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
