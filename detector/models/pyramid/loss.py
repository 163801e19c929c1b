"""The loss of a fitted SSD, whose scores say how tight a box is. It is not in SSD's paper.

See Li et al., "Generalized Focal Loss", NeurIPS 2020, arXiv:2006.04388.
"""

import torch
from torch import Tensor

from detector.boxes import iou
from detector.models.geometry import generalized_iou
from detector.models.ssd.loss import BACKGROUND, MultiBoxLoss
from detector.models.ssd.output import SSDOutput
from detector.models.ssd.priors import decode

L1_SHARE, GIOU_WEIGHT = 0.25, 2.0


class IoUAwareLoss(MultiBoxLoss):
    """Matches and mines as the paper does. Boxes also learn by GIoU, and a score learns to predict its box's IoU.

    So of several boxes on one object, NMS keeps the tightest.
    """

    def errors(
        self, output: SSDOutput, log_probabilities: Tensor, true_boxes: Tensor, true_classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        l1_errors, class_errors = super().errors(output, log_probabilities, true_boxes, true_classes)
        boxes = decode(output.offsets.float(), output.priors_cxcywh, output.variances)
        box_errors = L1_SHARE * l1_errors + GIOU_WEIGHT * (1 - generalized_iou(boxes, true_boxes))
        # A positive learns its class only as far as its box is right, and the background for the rest.
        return box_errors, torch.lerp(-log_probabilities[:, BACKGROUND], class_errors, iou(boxes.detach(), true_boxes))
