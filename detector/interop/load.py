"""`detector.load`: a checkpoint or a published detector, ready to predict."""

from dataclasses import replace
from pathlib import Path

from detector.inference.predictor import Predictor
from detector.interop.published import open_checkpoint
from detector.models.backbones.base import Backbone
from detector.models.checkpoint import restore_model
from detector.models.detector import Head
from detector.ranges import Precision


def load(
    path: str | Path,
    threshold: float | None = 0.25,
    device: str = "auto",
    batch_size: int | None = None,
    backbone: Backbone | None = None,
    head: type[Head] | None = None,
    precision: Precision = "auto",
) -> Predictor:
    """A predictor from a checkpoint, offline.

    threshold: the score that a box must exceed; None for the low one that evaluation uses.
    backbone: a fresh instance, if the model was trained with a backbone of your own.
    head: the class, if it was trained with a head of your own.
    """
    checkpoint = open_checkpoint(path)
    settings = checkpoint["settings"].with_values({"model.head._target_": head} if head else {})
    model = restore_model(checkpoint, settings, backbone)
    if threshold is not None:
        model.postprocessing = replace(model.postprocessing, score_threshold=threshold)
    return Predictor(model, device, batch_size, precision)
