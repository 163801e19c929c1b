"""From a config to objects."""

import inspect
from collections.abc import Sequence
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from detector.errors import DetectorError


def build(node: DictConfig, /, without: Sequence[str] = (), **arguments: Any) -> Any:
    """Calls a node's `_target_` with its keys and `arguments`, which Hydra never sees: it would copy them."""
    keys = {key: value for key, value in plain(node).items() if key not in without}
    # Plain values go round Hydra too, which would interpolate a path's `${...}` once more.
    nested = {key: keys.pop(key) for key in list(keys) if "_target_" in f"{key}{keys[key]}"}
    arguments = keys | arguments
    try:
        factory = instantiate(nested, _convert_="object", _partial_=True)
    except InstantiationException as error:
        if isinstance(error.__cause__, DetectorError):
            raise error.__cause__ from None
        raise DetectorError(" ".join(str(error).partition("set env var")[0].split())[:500]) from error
    try:
        inspect.signature(factory.func).bind(**(factory.keywords | arguments))
    except TypeError as error:
        raise DetectorError(f"The settings do not fit {node._target_}: {error}.") from None
    return factory(**arguments)


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
