"""YOLOv2's training objective.

Redmon and Farhadi, "YOLO9000: Better, Faster, Stronger", CVPR 2017, arXiv:1612.08242, define the predictions in
section 2 ("Direct location prediction") but print no loss. This one is that of their Darknet code's region layer.

Shapes: B images, G true boxes in each (padding included), S slots (a slot is one anchor in one cell), C classes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.target import Preset, PresetName, build_target
from detector.ranges import Fraction, NonNegative
from detector.structures import Loss, Targets

ANCHOR_WARMUP_WEIGHT = 0.01


class YoloLoss(nn.Module):
    """Half the squared error on boxes and on objectness, plus cross-entropy on classes, over the number of images.

    preset: `darknet` for the authors' loss, or `classic` for that of yolov2.pytorch. `Preset` lists the differences.
    coord_scale, class_scale: the weights of the box term and of the class term.
    object_scale, no_object_scale: the weights of objectness in responsible slots and in background slots.
    ignore_threshold: a slot whose predicted box overlaps a true box by more than this IoU is not background.
    """

    def __init__(
        self,
        preset: PresetName = "darknet",
        coord_scale: NonNegative = 1.0,
        class_scale: NonNegative = 1.0,
        object_scale: NonNegative = 5.0,
        no_object_scale: NonNegative = 1.0,
        ignore_threshold: Fraction = 0.6,
    ) -> None:
        super().__init__()
        self.preset_name, self.preset = preset, Preset.named(preset)
        power = 2 if self.preset.scales_inside_square else 1
        self.coord_scale = coord_scale
        self.class_scale = class_scale
        self.object_weight = object_scale**power
        self.no_object_weight = no_object_scale**power
        self.ignore_threshold = ignore_threshold

    def forward(self, output: YoloOutput, targets: Targets, images_seen: Tensor | int | None = None) -> Loss:
        """`images_seen` counts the images trained on so far. Without it, Darknet's anchor warm-up is left out."""
        raw = output.raw.float()  # (B, S, 5 + C)

        # 1. Give each true box to one slot, and pick out that slot's outputs.
        target = build_target(output, targets, self.preset_name, self.ignore_threshold)
        picked = raw.gather(1, target.slot[..., None].expand(-1, -1, raw.shape[2]))  # (B, G, 5 + C)
        t_xy, t_wh, t_objectness, logits = picked[..., :2], picked[..., 2:4], picked[..., 4], picked[..., 5:]

        # 2. Boxes: a responsible slot learns its box's place in the cell, and its size relative to the anchor.
        centre_error = t_xy.sigmoid() - target.offset
        size_error = t_wh - target.scale.log() if self.preset.size_error_in_logs else t_wh.exp() - target.scale
        box_errors = (_half_square(centre_error) + _half_square(size_error)).sum(dim=-1)  # (B, G)
        box_loss = self.coord_scale * (box_errors * target.box_weight * target.assigned).sum()

        # 3. Anchor warm-up: at first, every other slot learns to predict its own anchor, centred in its cell.
        if self.preset.anchor_warmup_images and images_seen is not None:
            drift = (_half_square(raw[..., :2].sigmoid() - 0.5) + _half_square(raw[..., 2:4])).sum(dim=-1)  # (B, S)
            # This multiplies where an `if` would make the host wait for the device.
            weight = ANCHOR_WARMUP_WEIGHT * (images_seen < self.preset.anchor_warmup_images)
            box_loss = box_loss + weight * (drift * ~target.responsible).sum()

        # 4. Objectness: a responsible slot learns the IoU that its box reaches, and a background slot learns 0.
        object_errors = _half_square(t_objectness.sigmoid() - target.objectness) * target.assigned
        background_errors = _half_square(raw[..., 4].sigmoid()) * ~(target.responsible | target.ignored)
        iou_loss = self.object_weight * object_errors.sum() + self.no_object_weight * background_errors.sum()

        # 5. Classes: a responsible slot learns its box's class.
        class_errors = F.cross_entropy(logits.flatten(0, 1), targets.labels.flatten(), reduction="none")
        class_loss = self.class_scale * (class_errors * target.assigned.flatten()).sum()

        num_images = torch.full_like(box_loss, len(raw))
        return Loss({"box": box_loss, "iou": iou_loss, "class": class_loss}, normalizer=num_images)


def _half_square(error: Tensor) -> Tensor:
    return error.square() / 2
