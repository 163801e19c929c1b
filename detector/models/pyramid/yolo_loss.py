"""The loss of a fitted YOLOv2. It is not Darknet's, which teaches one slot for each object, and so learns slowly.

It teaches YOLOv2's outputs in the way that loss.py teaches SSD's. Shapes: B images, S slots, C classes.
"""

import torch
from torch import nn
from torch.nn import functional as F

from detector.boxes import iou
from detector.models.geometry import generalized_iou
from detector.models.ssd.loss import hard_negatives
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.yolov2.head import YoloOutput
from detector.ranges import NonNegative, Positive, PositiveInt
from detector.structures import Loss, Targets

MATCHING_IOU = 0.5


class IoUAwareYoloLoss(nn.Module):
    """Several slots learn each box, by GIoU. Their objectness learns the IoU that they reach, by cross-entropy.

    slots_per_box: a box takes the slots whose anchors overlap it by a half, or else this many of the best.
    negatives_per_positive: how many of the background slots with the highest objectness learn, for each matched one.
    coord_scale, class_scale: the weights of the box term and of the class term.
    """

    def __init__(
        self,
        slots_per_box: PositiveInt = 9,
        negatives_per_positive: Positive = 3.0,
        coord_scale: NonNegative = 2.0,
        class_scale: NonNegative = 1.0,
    ) -> None:
        super().__init__()
        self.slots_per_box, self.negatives_per_positive = slots_per_box, negatives_per_positive
        self.coord_scale, self.class_scale = coord_scale, class_scale

    def forward(self, output: YoloOutput, targets: Targets) -> Loss:
        raw, cells = output.raw.float(), output.image_in_cells()  # (B, S, 5 + C)

        # 1. Match the slots to true boxes. With outputs of 0, a slot gives its anchor, centred in its cell.
        anchors = output._replace(raw=torch.zeros_like(raw[:1])).boxes_in_cells()[0] / cells  # (S, 4)
        matches = match_priors(targets, anchors, MATCHING_IOU, self.slots_per_box)
        positive, box_indices = matches != UNMATCHED, matches.clamp(min=0)  # (B, S)
        true_boxes = targets.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))

        # 2. Boxes.
        boxes = output.boxes_in_cells() / cells
        box_loss = self.coord_scale * ((1 - generalized_iou(boxes, true_boxes)) * positive).sum()

        # 3. Objectness, in the matched slots and the hardest of the others.
        overlap = iou(boxes.detach(), true_boxes) * positive
        errors = F.binary_cross_entropy_with_logits(raw[..., 4], overlap, reduction="none")
        iou_loss = (errors * (positive | hard_negatives(errors.detach(), positive, self.negatives_per_positive))).sum()

        # 4. Classes, as far as a slot's box is right.
        log_probabilities = raw[..., 5:].mT.log_softmax(dim=1)  # (B, C, S)
        class_errors = F.nll_loss(log_probabilities, targets.labels.gather(1, box_indices), reduction="none")
        class_loss = self.class_scale * (class_errors * overlap).sum()

        return Loss({"box": box_loss, "iou": iou_loss, "class": class_loss}, normalizer=positive.sum())
