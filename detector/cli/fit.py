"""Fits a new run's settings to its training split, and says what was chosen."""

import logging

from detector.datasets.index import DatasetIndex
from detector.fitting.plan import Fit, as_overrides
from detector.models.checkpoint import Checkpoint
from detector.settings.command import Command
from detector.settings.parts import Settings
from detector.settings.resolving import open_keys

log = logging.getLogger(__name__)

USUAL_SIZE = 300  # YOLOv2's too: with a finer grid than the paper's, it needs no more pixels than SSD300 does.


def fit_to_data(command: Command, settings: Settings, index: DatasetIndex, source: Checkpoint | None) -> None:
    if not settings["fit"] or not index.trainable().any():
        return
    is_open = open_keys(command, settings["choices"])
    # A typed size changes the input, and not what a step may cost.
    usual_size = is_open.usual["model.size"] if settings["choices"]["model"] == "ssd512" else USUAL_SIZE
    if source:
        usual_size = (model := source["settings"]["model"]).get("window") or model["size"]
    fit = Fit(settings, index, is_open, usual_size, is_trained=source is not None)
    lines = [*fit.reasons(is_open.geometry)]
    if fit.chosen:
        lines.append(f"To pin these: {as_overrides(fit.chosen)}")
    log.info("Fitted to the data; fit=false turns this off.\n  %s", "\n  ".join(lines))
