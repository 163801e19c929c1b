"""What each of YOLOv2's slots should have predicted, for a whole batch at once."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from detector.boxes import area, centres, iou, sizes
from detector.models.geometry import around, planar
from detector.models.yolov2.head import YoloOutput
from detector.structures import Targets


@dataclass(frozen=True)
class Preset:
    """Where Darknet and yolov2.pytorch differ."""

    place_anchors_in_cell: bool  # Else an anchor is chosen by its shape alone.
    size_error_in_logs: bool  # Else on exp(t) against size / anchor.
    favour_small_boxes: bool  # A box weight of 2 - w x h, else 1.
    objectness_of_any_box: bool  # Else the target is the IoU with the assigned box.
    scales_inside_square: bool  # So an object scale of 5 weighs 25.
    anchor_warmup_images: int  # For this long, idle slots are pulled to their anchors.


PRESETS = {
    "classic": Preset(
        place_anchors_in_cell=True,
        size_error_in_logs=False,
        favour_small_boxes=False,
        objectness_of_any_box=True,
        scales_inside_square=True,
        anchor_warmup_images=0,
    ),
    "darknet": Preset(
        place_anchors_in_cell=False,
        size_error_in_logs=True,
        favour_small_boxes=True,
        objectness_of_any_box=False,
        scales_inside_square=False,
        anchor_warmup_images=12_800,
    ),
}


class YoloTarget(NamedTuple):
    # For each true box:
    slot: Tensor  # (B, G), the slot that answers for it
    assigned: Tensor  # (B, G), false on padding and where a later box took the slot
    offset: Tensor  # (B, G, 2), its centre within the cell
    scale: Tensor  # (B, G, 2), its size over the anchor's
    box_weight: Tensor  # (B, G)
    objectness: Tensor  # (B, G)
    # For each slot:
    responsible: Tensor  # (B, S)
    ignored: Tensor  # (B, S), not responsible, but too near a true box to be told that it sees nothing


@torch.no_grad()
def build_target(output: YoloOutput, targets: Targets, preset: Preset, ignore_threshold: float = 0.6) -> YoloTarget:
    """Gives each box to the best anchor of the cell that holds its centre."""
    height, width = output.grid_hw
    anchors = output.anchors_wh
    boxes = targets.boxes * output.image_in_cells()
    centre, size = centres(boxes), sizes(boxes)
    column = centre[..., 0].floor().clamp(0, width - 1)
    row = centre[..., 1].floor().clamp(0, height - 1)
    cell = torch.stack([column, row], dim=-1)

    anchor_centre = (cell + 0.5 if preset.place_anchors_in_cell else centre)[:, :, None]
    anchor_boxes = around(anchor_centre, anchors)  # (B, G, A, 4)
    anchor = iou(boxes[:, :, None], anchor_boxes).argmax(dim=2)
    slot = (row * width + column).long() * len(anchors) + anchor

    # Of two boxes that want one slot the later wins. A maximum says so on every device; a plain scatter does not.
    overlaps = iou(boxes[:, :, None], planar(output.boxes_in_cells())[:, None])  # (B, G, S); 0 on padding
    numbers = torch.arange(boxes.shape[1], device=boxes.device)
    nobody = torch.full_like(overlaps[:, 0], -1, dtype=torch.long)
    owner = nobody.scatter_reduce(1, slot, torch.where(targets.mask, numbers, -1), "amax")
    responsible = owner >= 0

    best_overlap = overlaps.amax(dim=1)
    own_overlap = overlaps.gather(2, slot[..., None])[..., 0]
    return YoloTarget(
        slot=slot,
        assigned=owner.gather(1, slot) == numbers,
        offset=centre - cell,
        scale=size.clamp(min=1e-9) / anchors[anchor],
        box_weight=2 - area(targets.boxes) if preset.favour_small_boxes else torch.ones_like(row),
        objectness=best_overlap.gather(1, slot) if preset.objectness_of_any_box else own_overlap,
        responsible=responsible,
        ignored=(best_overlap > ignore_threshold) & ~responsible,
    )
