"""Matching or target building, the loss, and its backward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from benchmarks import peers
from benchmarks.common import Bench, Result, require_same
from detector.models.ssd.loss import MultiBoxLoss
from detector.models.ssd.output import SSDOutput
from detector.models.ssd.priors import PriorBox
from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.loss import YoloLoss
from detector.structures import Targets
from detector.training.step import compile_loss


def ssd_loss(bench: Bench) -> Result:
    batches, priors = bench.targets(), PriorBox().generate().to(bench.place)
    rows = torch.randn(bench.batch, len(priors), 5 + bench.classes, device=bench.place)
    offsets, logits = (part.contiguous().requires_grad_() for part in rows.split([4, 1 + bench.classes], dim=-1))
    model, anchors = peers.torchvision_ssd(bench.classes), 300 * box_convert(priors, "cxcywh", "xyxy")

    def peer(targets: list[dict[str, Tensor]]) -> Tensor:
        # As in SSD.forward.
        matches = [
            model.proposal_matcher(box_iou(target["boxes"], anchors))
            if len(target["boxes"])
            else torch.full_like(anchors[:, 0], -1).long()
            for target in targets
        ]
        outputs = {"bbox_regression": offsets, "cls_logits": logits}
        return torch.add(*model.compute_loss(targets, outputs, [anchors] * len(targets), matches).values())

    output = SSDOutput(offsets, logits, priors)
    theirs = [partial(peer, peers.torchvision_targets(targets)) for targets in batches]
    return _compare(bench, MultiBoxLoss(), output, batches, theirs, [offsets, logits], [offsets, logits])


def yolo_loss(bench: Bench) -> Result:
    config, batches = bench.config("model=yolov2", "recipe=paper"), bench.targets("model=yolov2", "recipe=paper")
    grid = 0.5 * torch.randn(bench.batch, 5 * (5 + bench.classes), 13, 13, device=bench.place)
    raw = grid.permute(0, 2, 3, 1).reshape(bench.batch, 845, -1).requires_grad_()
    loss = peers.lightnet_loss(bench.classes).to(bench.place)
    output = YoloOutput(raw, torch.tensor(config["model"]["head"]["anchors"], device=bench.place), (13, 13))
    theirs = [partial(loss, grid.requires_grad_(), peers.lightnet_targets(targets)) for targets in batches]
    return _compare(bench, YoloLoss(), output, batches, theirs, [raw], [grid])


def _compare(
    bench: Bench,
    loss: Any,
    output: Any,
    batches: list[Targets],
    theirs: Sequence[Callable[[], Tensor]],
    our_inputs: list[Tensor],
    peer_inputs: list[Tensor],
) -> Result:
    """The headline is the compiled loss, as in a full recipe; `eager` is that of a short run."""

    def total(layer: Any, targets: Targets) -> Tensor:
        return layer(output, targets).total

    def backward_of(totals: Sequence[Callable[[], Tensor]], inputs: list[Tensor]) -> Callable[[], None]:
        def run() -> None:
            for value in totals:
                torch.autograd.grad(value(), inputs)

        return run

    compiled, eager = ([partial(total, layer, targets) for targets in batches] for layer in (compile_loss(loss), loss))
    # The peers settle ties and conflicts between boxes in ways of their own.
    require_same("the loss", compiled[0]().item(), theirs[0]().item(), tolerance=0.02)
    rates = bench.rates(
        bench.batch * len(batches),
        ours=backward_of(compiled, our_inputs),
        eager=backward_of(eager, our_inputs),
        peer=backward_of(theirs, peer_inputs),
    )
    return Result(rates["ours"], rates["peer"], "img/s", {"eager_ratio": rates["eager"] / rates["peer"]})
