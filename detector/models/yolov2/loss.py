"""YOLOv2's training objective."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detector.errors import require_choice
from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.target import PRESETS, build_target
from detector.structures import Loss, Targets

ANCHOR_WARMUP_WEIGHT = 0.01


class YoloLoss(nn.Module):
    """Half the squared error on boxes and on objectness, and cross-entropy on classes."""

    def __init__(
        self,
        preset: str = "classic",
        coord_scale: float = 1.0,
        class_scale: float = 1.0,
        object_scale: float = 5.0,
        no_object_scale: float = 1.0,
        ignore_threshold: float = 0.6,
    ) -> None:
        super().__init__()
        require_choice("model.loss.preset", preset, PRESETS)
        self.preset = PRESETS[preset]
        power = 2 if self.preset.scales_inside_square else 1
        self.coord_scale = coord_scale
        self.class_scale = class_scale
        self.object_weight = object_scale**power
        self.no_object_weight = no_object_scale**power
        self.ignore_threshold = ignore_threshold

    def forward(self, output: YoloOutput, targets: Targets, images_seen: Tensor) -> Loss:
        target = build_target(output, targets, self.preset, self.ignore_threshold)
        raw = output.raw.float()
        # Slots that answer for a box are few, so they are gathered: (B, G, 5 + C).
        chosen = raw.gather(1, target.slot[..., None].expand(-1, -1, raw.shape[2]))
        t_xy, t_wh, t_objectness, logits = chosen.split([2, 2, 1, raw.shape[2] - 5], dim=-1)

        size_error = t_wh - target.scale.log() if self.preset.size_error_in_logs else t_wh.exp() - target.scale
        box_errors = _half_square(t_xy.sigmoid() - target.offset) + _half_square(size_error)
        box = self.coord_scale * (box_errors.sum(dim=-1) * target.box_weight * target.assigned).sum()
        if self.preset.anchor_warmup_images:
            drift = _half_square(raw[..., :2].sigmoid() - 0.5) + _half_square(raw[..., 2:4])
            weight = ANCHOR_WARMUP_WEIGHT * (images_seen < self.preset.anchor_warmup_images)
            box = box + weight * (drift.sum(dim=-1) * ~target.responsible).sum()

        objects = _half_square(t_objectness[..., 0].sigmoid() - target.objectness) * target.assigned
        background = _half_square(raw[..., 4].sigmoid()) * ~(target.responsible | target.ignored)
        class_errors = F.cross_entropy(logits.flatten(0, 1), targets.labels.flatten(), reduction="none")
        sums = {
            "box": box,
            "iou": self.object_weight * objects.sum() + self.no_object_weight * background.sum(),
            "class": self.class_scale * (class_errors * target.assigned.flatten()).sum(),
        }
        return Loss(sums, normalizer=torch.full_like(box, len(raw)))


def _half_square(error: Tensor) -> Tensor:
    return error.square() / 2
