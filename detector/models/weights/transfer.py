"""Starting a model for new classes from a trained one."""

import logging

import torch
from torch import Tensor

from detector.errors import DetectorError
from detector.models.detector import Detector
from detector.names import match_names

log = logging.getLogger(__name__)


@torch.no_grad()
def transfer_weights(source: Detector, target: Detector) -> None:
    """Copies every layer. Of the outputs, those of boxes and objectness stay, and those of classes in both.

    If only one of the models has a neck, they share nothing but the backbone.
    """
    keeps_head = type(source.neck) is type(target.neck)
    kept = match_names(target.classes, source.classes)
    shared = list(range(target.head.shared_outputs))
    source_rows = shared + [len(shared) + label for label in kept.values()]
    target_rows = shared + [len(shared) + target.classes.index(name) for name in kept]

    def by_prior(tensor: Tensor, model: Detector) -> Tensor:
        return tensor.unflatten(0, (-1, len(shared) + len(model.classes)))

    outputs = {parameter for layer in target.head.output_layers() for parameter in layer.parameters()}
    trained, fresh = source.state_dict() if keeps_head else source.backbone.state_dict(prefix="backbone."), []
    for name, tensor in target.state_dict(keep_vars=True).items():
        old = trained.get(name)
        if old is not None and tensor in outputs:
            old, new = by_prior(old, source)[:, source_rows], by_prior(tensor, target)
            if old.shape == new[:, target_rows].shape:
                new[:, target_rows] = old
                continue
        elif old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
            continue
        if name.startswith("backbone."):
            raise DetectorError(f"The checkpoint has another backbone: its {name} is missing or of another shape.")
        fresh.append(name)

    if not keeps_head:
        log.info("Kept the backbone, under a new neck and head. fit=false keeps the checkpoint's head and classes too.")
        return
    log.info("Kept the outputs of %d classes: %s", len(kept), ", ".join(kept) or "none")
    if new_classes := [name for name in target.classes if name not in kept]:
        log.info("New classes: %s", ", ".join(new_classes))
    if dropped := [name for label, name in enumerate(source.classes) if label not in kept.values()]:
        log.warning("The data lacks these classes of the checkpoint, which are dropped: %s", ", ".join(dropped))
    if fresh:
        log.warning("These have changed shape, and start afresh: %s", ", ".join(fresh))
