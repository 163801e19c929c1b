"""The checkpoint format: tensors and plain values, from which a model is rebuilt alone and offline.

format_version
settings    those of the run, as in config.yaml, but with each part named by its class and not by an import path
model       what the settings do not say of it: `classes`, and the input's `mean` and `std`
weights     the ones that are scored: the EMA, if training kept one
about       `step`; `trained_on`, digests of the training images; and in best.pt, `chosen_by`. Or a `licence`
training    in last.pt only: all else that resuming needs
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from detector.errors import DetectorError
from detector.models.backbones.base import Backbone
from detector.models.building import build_model
from detector.models.detector import Detector
from detector.models.migrations import migrated
from detector.models.weights.files import read_torch_file
from detector.runtime.files import atomic_write
from detector.settings.parts import rename_parts, stored_name
from detector.settings.value import Settings

FORMAT_VERSION = 3
Checkpoint = dict[str, Any]


def make_checkpoint(model: Detector, /, **about: Any) -> Checkpoint:
    return {
        "format_version": FORMAT_VERSION,
        "settings": rename_parts(model.settings, stored_name).to_dict(),
        "model": {"classes": model.classes, "mean": model.preprocessing.mean, "std": model.preprocessing.std},
        "weights": model.state_dict(),
        "about": about,
    }


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    # Through memory, because torch reports a full disk as an obscure error of its zip writer.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """In the present format, with its `settings` as Settings, and with its `path` added for messages."""
    if path.is_dir():
        raise DetectorError(f"{path} is a folder. Name a checkpoint in it, such as {path / 'last.pt'}.")
    advice = "`python -m detector convert` makes one from the weights of Darknet, ssd.pytorch or torchvision."
    if path.suffix == ".onnx":
        raise DetectorError(f"{path} is an export, which only `predict`, `eval` and `load` take. Name its checkpoint.")
    if path.suffix == ".weights":
        raise DetectorError(f"{path} is not a checkpoint. {advice}")
    checkpoint = read_torch_file(path)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("format_version"), int):
        raise DetectorError(f"{path} is not a checkpoint of this program. {advice}")
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise DetectorError(
            f"{path} has format {checkpoint['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade detector."
        )
    with _blamed_on(path):
        checkpoint = migrated(checkpoint)
        for key in ("settings", "model", "weights", "about"):
            if not isinstance(checkpoint.get(key), dict):
                raise DetectorError(f"it is damaged, and has no '{key}'.")
        # Whatever the file holds, no import path in it is followed.
        return checkpoint | {"settings": rename_parts(checkpoint["settings"], stored_name), "path": path}


def restore_model(checkpoint: Checkpoint, settings: Settings, backbone: Backbone | None = None) -> Detector:
    """The checkpoint's weights in the model that `settings` describe: in evaluation mode, on the CPU."""
    with _blamed_on(checkpoint["path"]):
        as_trained = settings.with_values({"model.size": checkpoint["settings"].model.size})
        with _NoRandomWeights():
            model = build_model(as_trained, checkpoint["model"]["classes"], False, checkpoint["model"], backbone)
        model.load_state_dict(checkpoint["weights"])
    model.resize_input(settings.model.size, settings.model.tile)
    return model.eval()


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except DetectorError as error:
        raise DetectorError(f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise DetectorError(f"{path} does not make a model: {type(error).__name__}: {cause}") from error


class _NoRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced takes as long as reading the real ones."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
