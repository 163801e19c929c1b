"""Finding and reading files of tensors."""

import logging
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from detector.errors import DetectorError
from detector.runtime.downloads import with_retries

log = logging.getLogger(__name__)

WEIGHTS_ADVICE = "Or name a copy with backbone.weights=PATH."
HUB_FILE = "model.safetensors"
MAX_TIMEOUT_SECONDS = 3600


def weights_folder() -> Path:
    """torch's folder for downloaded weights; TORCH_HOME moves it."""
    return Path(torch.hub.get_dir()) / "checkpoints"


def hub_weights(repository: str) -> Path:
    """The weights of a huggingface.co repository: a copy put in place by hand, the cached one, or a download."""
    import huggingface_hub as hub
    from huggingface_hub import constants

    by_hand = weights_folder() / f"{Path(repository).name}.safetensors"
    if by_hand.exists():
        return by_hand
    if isinstance(cached := hub.try_to_load_from_cache(repository, HUB_FILE), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, HUB_FILE)
    log.info("Downloading %s", url)
    # People set a huge number to mean "never", which overflows in the hub's HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        return Path(with_retries(lambda: hub.hf_hub_download(repository, HUB_FILE)))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        cause = str(error).strip().partition("\n")[0]
        raise DetectorError(
            f"Could not download {url}: {cause}\nFetch it elsewhere and put it at {by_hand}. {WEIGHTS_ADVICE}"
        ) from error


def read_torch_file(path: Path) -> Any:
    """What torch.save or safetensors wrote, on the CPU. Only tensors and plain values are let through."""
    if not path.is_file():
        raise DetectorError(f"There is no file {path}.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DetectorError(
            f"{path} cannot be read: it is cut short, is not a PyTorch file, or holds more than tensors and "
            "plain values, which would not be safe to load."
        ) from error


def read_state_dict(path: Path) -> dict[str, Tensor]:
    state = read_torch_file(path)
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise DetectorError(f"{path} is not a weight file: it should map layer names to tensors.")
    return state
