"""Decides what each of YOLOv2's slots should have predicted, for a whole batch at once.

The targets invert the formulas of "Direct location prediction" in section 2 of Redmon and Farhadi, "YOLO9000: Better,
Faster, Stronger", CVPR 2017, arXiv:1612.08242. The rules of assignment come from their Darknet code.

Shapes: B images, G true boxes in each (padding included), A anchors, S slots. A slot is one anchor in one cell.
Lengths are in cells.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from detector.boxes import area, centres, iou, sizes
from detector.errors import DetectorError, suggest
from detector.models.geometry import cxcywh_to_xyxy, few_at_a_time
from detector.models.yolov2.head import YoloOutput
from detector.structures import Targets

PresetName = Literal["darknet", "classic"]
NO_BOX = -1


@dataclass(frozen=True)
class Preset:
    """The points on which Darknet (`darknet`) and yolov2.pytorch (`classic`) differ."""

    place_anchors_in_cell: bool  # Anchors are compared with a box at the cell's centre, and not by shape alone.
    size_error_in_logs: bool  # t is compared with log(size / anchor), and not exp(t) with size / anchor.
    favour_small_boxes: bool  # A box weighs 2 - width x height, in fractions of the input, and not 1.
    objectness_of_any_box: bool  # Objectness learns the best IoU with any true box, and not with the slot's own.
    scales_inside_square: bool  # Objectness errors are scaled before they are squared, so a scale of 5 weighs 25.
    anchor_warmup_images: int  # For this many images, slots with no box are pulled towards their anchors.

    @staticmethod
    def named(name: str) -> "Preset":
        if name not in PRESETS:
            raise DetectorError(f"YOLOv2's loss has no preset '{name}'. {suggest(str(name), PRESETS)}")
        return PRESETS[name]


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
    """What `build_target` returns. A slot that is neither responsible nor ignored is background."""

    # For each true box:
    slot: Tensor  # (B, G), the index of the slot that is responsible for it
    assigned: Tensor  # (B, G), false on padding and where a later box took the slot
    offset: Tensor  # (B, G, 2), its centre within the cell, which sigmoid(tx, ty) should equal
    scale: Tensor  # (B, G, 2), its size over the anchor's, which exp(tw, th) should equal
    box_weight: Tensor  # (B, G), the weight of its box error
    objectness: Tensor  # (B, G), the IoU that the slot's objectness should equal
    # For each slot:
    responsible: Tensor  # (B, S), true if it has a box
    ignored: Tensor  # (B, S), true if it has none, but its prediction overlaps one too well to be called background


@torch.no_grad()
def build_target(
    output: YoloOutput, targets: Targets, preset: PresetName = "darknet", ignore_threshold: float = 0.6
) -> YoloTarget:
    """Gives each true box to the best anchor of the cell that holds its centre. The result carries no gradient."""
    rules = Preset.named(preset)
    height, width = output.grid_hw
    anchors_wh = output.anchors_wh
    boxes = targets.boxes * output.image_in_cells()  # (B, G, 4)
    centre, size = centres(boxes), sizes(boxes)

    # 1. Find the cell that holds each box's centre.
    column = centre[..., 0].floor().clamp(0, width - 1)
    row = centre[..., 1].floor().clamp(0, height - 1)
    cell = torch.stack([column, row], dim=-1)  # (B, G, 2)

    # 2. Choose that cell's anchor with the highest IoU. Centring the anchors on the box compares shapes alone.
    anchor_centre = cell + 0.5 if rules.place_anchors_in_cell else centre
    anchors_cxcywh = torch.cat(torch.broadcast_tensors(anchor_centre[:, :, None], anchors_wh), dim=-1)  # (B, G, A, 4)
    anchor = iou(boxes[:, :, None], cxcywh_to_xyxy(anchors_cxcywh)).argmax(dim=2)
    slot = (row * width + column).long() * len(anchors_wh) + anchor  # (B, G)

    # 3. Of two boxes that want one slot, the later wins. A plain scatter would leave the winner to chance on a GPU.
    box_indices = torch.arange(boxes.shape[1], device=boxes.device)
    claims = torch.where(targets.mask, box_indices, NO_BOX)
    box_of_slot = slot.new_full(output.raw.shape[:2], NO_BOX).scatter_reduce(1, slot, claims, "amax")  # (B, S)
    responsible = box_of_slot != NO_BOX

    # 4. Compare the predicted boxes with the true ones, for the objectness targets and for the slots to ignore.
    predicted = output.boxes_in_cells()  # (B, S, 4)
    own_overlap = iou(boxes, predicted.gather(1, slot[..., None].expand(-1, -1, 4)))  # (B, G)
    best_overlap = torch.zeros_like(predicted[..., 0])  # (B, S)
    for _, some in few_at_a_time(boxes):  # Padding has no area, and so overlaps nothing.
        best_overlap = best_overlap.maximum(iou(some[:, :, None], predicted[:, None]).amax(dim=1))

    return YoloTarget(
        slot=slot,
        assigned=box_of_slot.gather(1, slot) == box_indices,
        offset=centre - cell,
        scale=size.clamp(min=1e-9) / anchors_wh[anchor],  # Padding has no size, and log(0) is not finite.
        box_weight=2 - area(targets.boxes) if rules.favour_small_boxes else torch.ones_like(row),
        objectness=best_overlap.gather(1, slot) if rules.objectness_of_any_box else own_overlap,
        responsible=responsible,
        ignored=(best_overlap > ignore_threshold) & ~responsible,
    )
