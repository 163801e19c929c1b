"""The checkpoint format: tensors and plain values, from which a model is rebuilt alone and offline.

format_version
model       architecture names and arguments, classes, pre- and postprocessing
weights     the ones that are scored: the moving average, if training kept one
about       where it came from: step, the choices of model and data, and for best.pt what chose it
training    in last.pt only: all that resuming needs
"""

import io
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from detector.errors import DetectorError
from detector.models.architectures import describe, rebuild
from detector.models.backbones.base import Backbone
from detector.models.detector import Detector
from detector.models.weights.files import read_torch_file
from detector.runtime.files import atomic_write

FORMAT_VERSION = 1
Checkpoint = dict[str, Any]


def make_checkpoint(model: Detector, /, **about: Any) -> Checkpoint:
    return {
        "format_version": FORMAT_VERSION,
        "model": describe(model),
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
    if path.is_dir():
        raise DetectorError(f"{path} is a folder. Name a checkpoint in it, such as {path / 'last.pt'}.")
    advice = "`python -m detector convert` makes one from Darknet's or ssd.pytorch's weights."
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
    for key in ("model", "weights", "about"):
        if not isinstance(checkpoint.get(key), dict):
            raise DetectorError(f"{path} is damaged: it has no '{key}'.")
    return checkpoint


def restore_model(checkpoint: Checkpoint, path: Path, backbone: Backbone | None = None) -> Detector:
    """The model in evaluation mode, on the CPU. `path` is for messages."""
    try:
        with _NoRandomWeights():
            model = rebuild(checkpoint["model"], backbone)
        model.load_state_dict(checkpoint["weights"])
    except DetectorError as error:
        raise DetectorError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise DetectorError(f"{path} does not make a model: {type(error).__name__}: {cause}") from error
    return model.eval()


class _NoRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced takes as long as reading the real ones."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})
