"""Builds and interprets the kernels of a loss alone, on random predictions and boxes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detector.models import building
from detector.models.ssd.output import SSDOutput
from detector.models.yolov2.head import YoloOutput
from detector.runtime.devices import PRECISIONS
from detector.settings.parts import build
from detector.settings.resolving import training_settings
from detector.settings.value import Settings
from detector.structures import Targets
from detector.training.step import compile_loss
from offline_gpu.cards import Card
from offline_gpu.commands import VOC_CLASSES
from offline_gpu.compiler import OfflineCompiler, unfilled_outputs
from offline_gpu.interpreter import interpret

# The boxes in each image of two batches, which are padded to different lengths, and the images seen before each. The
# first falls within Darknet's anchor warm-up, and the second after it.
BATCHES = [((5, 0), 0), ((2, 40), 10**6)]


def build_loss(card: Card, overrides: Sequence[str]) -> str:
    """Builds the loss that `train` would compile with these overrides, at the recipe's batch size."""
    settings, compiler = training_settings(*overrides), OfflineCompiler(card, unfilled_outputs)
    raw, arguments = _random_batch(settings["model"], card, [5] * settings["trainer"]["batch_size"], images_seen=0)
    with compiler.installed():
        torch.autograd.grad(compile_loss(building.build_loss(settings["model"]["loss"]))(**arguments).total, raw)
    return f"the loss's {compiler.build()} kernels build"


def interpret_loss(card: Card, overrides: Sequence[str]) -> str:
    """Compares the terms, the normalizer and every element of the gradient, for a changing number of boxes."""
    torch.manual_seed(0)
    model, compiler = training_settings(*overrides)["model"], OfflineCompiler(card, interpret)
    eager = building.build_loss(model.loss)
    # Inductor would pad the strides of saved tensors, but it is stopped before it can tell the backward graph so.
    with compiler.installed(), torch._inductor.config.patch(comprehensive_padding=False):
        compiled = compile_loss(eager)
        for counts, images_seen in BATCHES:
            raw, arguments = _random_batch(model, card, counts, images_seen)
            with torch.compiler.set_stance("fail_on_recompile" if compiler.graphs else "default"):
                found, expected = compiled(**arguments), eager(**arguments)
            torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
            gradients = [
                torch.autograd.grad(sum(loss.sums.values(), torch.zeros(())), raw) for loss in (found, expected)
            ]
            # The interpreter truncates to bf16 where torch rounds, and some gradients are the sum of two such values.
            torch.testing.assert_close(*gradients, rtol=3 * torch.finfo(raw.dtype).eps, atol=1e-4)
    return f"the loss's {len(compiler.kernels())} interpreted kernels match eager"


def _random_batch(
    model: Settings, card: Card, counts: Sequence[int], images_seen: int
) -> tuple[Tensor, dict[str, Any]]:
    """Returns a network's raw values, which take the gradient, and the loss's arguments."""

    def raw_values(rows: int, std: float) -> Tensor:
        return (std * torch.randn(len(counts), rows, 5 + VOC_CLASSES)).to(PRECISIONS[card.precision]).requires_grad_()

    head, targets = model["head"], _random_targets(counts)
    if "priors" in head:
        priors = build(head["priors"]).generate()
        # A small box ties with all equal priors that hold it, and rounding would break the tie. These all differ.
        priors *= torch.empty_like(priors).uniform_(0.97, 1.03)
        raw = raw_values(len(priors), std=1)
        return raw, {"output": SSDOutput(raw[..., :4], raw[..., 4:], priors), "targets": targets}
    anchors, cells = torch.tensor(head["anchors"]), model["size"] // max(model["strides"])
    raw = raw_values(cells**2 * len(anchors), std=0.5)
    output = YoloOutput(raw, anchors, (cells, cells))
    return raw, {"output": output, "targets": targets, "images_seen": torch.tensor(images_seen)}


def _random_targets(counts: Sequence[int]) -> Targets:
    boxes = []
    for count in counts:
        size = 0.03 + 0.8 * torch.rand(count, 2) ** 2
        corner = torch.rand(count, 2) * (1 - size)
        boxes.append(torch.cat([corner, corner + size], dim=1))
    return Targets.from_lists(boxes, [torch.randint(VOC_CLASSES, (count,)) for count in counts])
