"""SSD's training objective.

See section 2.2, equations 1 to 3, of Liu et al., "SSD: Single Shot MultiBox Detector", ECCV 2016, arXiv:1512.02325.

Shapes: B images, P priors. A prior is positive if it is matched to a true box, and negative otherwise.
"""

from typing import Annotated

import torch
from annotated_types import Le
from torch import Tensor, nn
from torch.nn import functional as F

from detector.models.geometry import cxcywh_to_xyxy
from detector.models.ssd.matching import UNMATCHED, Assigner, match_priors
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
    assigner: decides which true box each prior must predict, given `iou_threshold` and `priors_per_box`.
    min_negatives: if given, an image with few positives still contributes this many. It is not in the paper.
    """

    def __init__(
        self,
        iou_threshold: Annotated[Positive, Le(1)] = 0.5,
        negatives_per_positive: Positive = 3.0,
        priors_per_box: PositiveInt | None = None,
        localization_weight: NonNegative = 1.0,
        assigner: Assigner = match_priors,
        min_negatives: PositiveInt | None = None,
    ) -> None:
        super().__init__()
        self.iou_threshold = iou_threshold
        self.negatives_per_positive = negatives_per_positive
        self.priors_per_box = priors_per_box
        self.localization_weight = localization_weight
        self.assigner = assigner
        self.min_negatives = min_negatives

    def forward(self, output: SSDOutput, targets: Targets) -> Loss:
        # 1. Match the priors to true boxes.
        matches = self.assigner(targets, cxcywh_to_xyxy(output.priors_cxcywh), self.iou_threshold, self.priors_per_box)
        positive = matches != UNMATCHED  # (B, P)
        box_indices = matches.clamp(min=0)  # Negatives read box 0, and are masked out below.
        true_boxes = targets.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))  # (B, P, 4)
        true_classes = torch.where(positive, targets.labels.gather(1, box_indices) + 1, BACKGROUND)  # (B, P)

        # 2. Measure how wrong each prior's box and class are.
        log_probabilities = output.logits.float().transpose(1, 2).log_softmax(dim=1)  # (B, 1 + C, P)
        box_errors, class_errors = self.errors(output, log_probabilities, true_boxes, true_classes)

        # 3. Boxes count for the positives, and classes for the positives and the hardest negatives.
        localization = self.localization_weight * (box_errors * positive).sum()
        hard_negative = self.hard_negatives(class_errors.detach(), positive)
        confidence = (class_errors * (positive | hard_negative)).sum()

        return Loss({"localization": localization, "confidence": confidence}, normalizer=positive.sum())

    def errors(
        self, output: SSDOutput, log_probabilities: Tensor, true_boxes: Tensor, true_classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns (B, P) twice: smooth L1 on the offsets (equation 2), and cross-entropy on the class (equation 3)."""
        true_offsets = encode(true_boxes, output.priors_cxcywh, output.variances)
        box_errors = F.smooth_l1_loss(output.offsets.float(), true_offsets, reduction="none").sum(dim=-1)
        return box_errors, F.nll_loss(log_probabilities, true_classes, reduction="none")

    def hard_negatives(self, class_errors: Tensor, positive: Tensor) -> Tensor:
        """Returns a mask (B, P) of each image's negatives with the largest errors: the paper's hard negative mining."""
        return hard_negatives(class_errors, positive, self.negatives_per_positive, self.min_negatives or 0)


def hard_negatives(class_errors: Tensor, positive: Tensor, per_positive: float, at_least: int = 0) -> Tensor:
    # An image with no boxes counts as having one positive, so that it too teaches what background is.
    wanted = (per_positive * positive.sum(dim=1, keepdim=True).clamp(min=1)).clamp(min=at_least)  # (B, 1)
    # Positives sort last. The sort is stable so that ties fall the same way on every device.
    hardest_first = class_errors.masked_fill(positive, -1).argsort(dim=1, descending=True, stable=True)
    ranks = torch.arange(positive.shape[1], device=positive.device)
    return torch.zeros_like(positive).scatter(1, hardest_first, ranks < wanted) & ~positive
