"""The one place where settings are merged: the defaults, then what a checkpoint stored, then what was typed."""

import copy
import re
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from detector.errors import DetectorError
from detector.settings import hints
from detector.settings.command import Command, escaped, key_of
from detector.settings.fitted import PUBLISHED_MODELS, OpenKeys
from detector.settings.parts import OWN, Settings, flatten, parts_named_in, rename_parts, stored_name, unflatten

version.setbase("1.3")
setup_globals()

_ABSENT = "<absent>"
_PART_KEYS = ("model.", "backbone.", "data.", "augment.", "loader.")


def resolve(command: Command, stored: Settings | None = None) -> Settings:
    """A command's settings as plain values. `stored` holds those that it takes over from a checkpoint.

    Under `choices` is the option chosen in each config group. A typed option must agree with a stored one.
    """
    stored = dict(stored or {})
    choices = stored.pop("choices", {})
    settings = _defaults(command, choices)
    fits = "loader" in settings and command.typed.get("fit", str(settings["fit"])).lower() == "true"
    if fits and "fit" not in stored:  # A resumed run has stored `fit`, and with it all that was fitted.
        settings = _overlaid(settings, open_keys(command, choices).starting_point(with_layers="model" not in stored))
    if "backbone" in command.typed and stored.get("backbone", {}).get("_target_", "").startswith(OWN):
        del stored["backbone"]  # Format 1 did not store the arguments of a user's own backbone.
    paths = parts_named_in(command.config_folders)
    settings = _overlaid(settings, rename_parts(stored, lambda name: paths.get(name, name)))
    config = OmegaConf.create(settings)
    OmegaConf.set_struct(config, True)
    try:
        for override in command.overrides:
            if not _is_choice(command, override):
                _apply(config, override, command)
        settings = cast(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise DetectorError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    if any(stored_name(str(v)).startswith(OWN) for k, v in flatten(settings).items() if k.endswith("_target_")):
        sys.path += {str(folder) for folder in (command.config_dir, Path.cwd()) if folder} - {*sys.path}
    return settings


def open_keys(command: Command, stored_choices: dict[str, str | None]) -> OpenKeys:
    defaults = _defaults(command, stored_choices)
    model = defaults["choices"]["model"] if defaults["choices"]["model"] in PUBLISHED_MODELS else "ssd300"
    usual = _defaults(Command("train", ("data=custom",), started=0), {"model": model})
    return OpenKeys(command, flatten(defaults), flatten(usual))


def preview(command: Command) -> Settings:
    """The settings that say which checkpoint to read. Typed keys of parts wait: only it can say whether they exist."""
    overrides = tuple(override for override in command.overrides if not key_of(override).startswith(_PART_KEYS))
    return resolve(replace(command, overrides=overrides))


def training_settings(*overrides: str) -> Settings:
    """The settings that `train` would start a new run with, for scripts that build its parts themselves."""
    return resolve(Command.parse("train", overrides))


def select(settings: Settings, *keys: str, without: tuple[str, ...] = ()) -> Settings:
    """The settings under these dotted keys, or with none given all of them, less those under `without`."""

    def under(key: str, roots: tuple[str, ...]) -> bool:
        return any(f"{key}.".startswith(f"{root}.") for root in roots)

    flat = flatten(settings)
    return unflatten({key: flat[key] for key in flat if (not keys or under(key, keys)) and not under(key, without)})


def _defaults(command: Command, stored_choices: dict[str, str | None]) -> Settings:
    """What the YAML files give for the typed and the stored choices, with interpolations still to be resolved."""
    hints.refuse_malformed(command)
    typed = {key_of(override): override for override in command.overrides if _is_choice(command, override)}
    for group, option in stored_choices.items():
        if option is not None and command.typed.get(group, option) != option:
            raise DetectorError(
                f"The stored model or run has {group}={option}, not {command.typed[group]}. Leave {group}= out to keep "
                "it, or start a new run: in another output_dir, and with no checkpoint."
            )
    chosen = {g: f"{g}={option}" for g, option in stored_choices.items() if option in command.groups.get(g, [])} | typed
    if command.verb in ("eval", "predict", "export"):
        chosen.pop("model", None)  # They take the whole model from the checkpoint.
    settings = copy.deepcopy(_compose(replace(command, overrides=tuple(chosen.values()))))
    settings["choices"] |= {group: option for group, option in stored_choices.items() if group not in typed}
    return settings


@lru_cache(maxsize=4)
def _compose(command: Command) -> Settings:
    try:
        config = command.config_loader().load_configuration(command.config_name, [*command.overrides], RunMode.RUN)
    except HydraException as error:
        raise DetectorError("\n".join(str(error).splitlines()[:6])) from error
    settings = cast(Settings, OmegaConf.to_container(config))
    choices = settings.pop("hydra")["runtime"]["choices"]
    # These are settled now, so that a typed value can change one entry of the list that one gives.
    for key, value in flatten(settings).items():
        if isinstance(value, str) and value.startswith("${if:"):
            OmegaConf.update(config, key, OmegaConf.select(config, key), merge=False)
    settings = _without_absent(OmegaConf.to_container(config), _own_model_files(command))
    del settings["hydra"]
    return {"choices": {group: option for group, option in choices.items() if group in command.groups}} | settings


def _if_class(name: str, then: Any, otherwise: Any = _ABSENT, *, _root_: DictConfig) -> Any:
    """The resolver behind `${if:CLASS, then, otherwise}`."""
    targets = (OmegaConf.select(_root_, f"{key}._target_", default="") for key in ("data", "model.head"))
    return then if name in map(stored_name, targets) else otherwise


OmegaConf.register_new_resolver("if", _if_class, replace=True)


def _without_absent(node: Any, earlier: Any) -> Any:
    """A key that a recipe sets for some other class keeps its earlier value, if it had one."""
    if not isinstance(node, dict):
        return earlier if node == _ABSENT else node
    earlier = earlier if isinstance(earlier, dict) else {}
    values = {key: _without_absent(value, earlier.get(key, _ABSENT)) for key, value in node.items()}
    return {key: value for key, value in values.items() if value != _ABSENT}


def _own_model_files(command: Command) -> Any:
    """What a user's model files say before any recipe is laid over them."""
    if not command.config_dir:
        return {}
    loader = command.config_loader()
    files = loader.compute_defaults_list(command.config_name, [*command.overrides], RunMode.RUN).defaults
    loaded = (loader.repository.load_config(path) for file in files if (path := file.config_path or "")[:6] == "model/")
    return OmegaConf.to_container(OmegaConf.merge({}, *(file.config for file in loaded if file)))


def _overlaid(default: Any, stored: Any) -> Any:
    """Stored values replace default ones key by key, and a part of another class replaces the default one whole."""
    if isinstance(stored, dict):
        default = default if isinstance(default, dict) else {}
        if "_target_" in stored and stored_name(stored["_target_"]) != stored_name(default.get("_target_", "")):
            default = {}
        return default | {key: _overlaid(default.get(key), value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [_overlaid(None, entry) for entry in stored]
    return escaped(stored) if isinstance(stored, str) else stored


def _is_choice(command: Command, override: str) -> bool:
    return key_of(override) in command.groups or bool(re.match(r"hydra[./]", key_of(override)))


def _apply(config: DictConfig, text: str, command: Command) -> None:
    if text.startswith("-"):
        raise DetectorError(hints.for_flag(command, text, _keys(config)))
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
    except OverrideParseException as error:
        raise DetectorError(hints.for_unreadable(text, _keys(config))) from error
    key = override.key_or_group
    if override.is_sweep_override():
        raise DetectorError(f"{text} has several values. Add -m to run each, or write a list as {key}=[a,b].")
    if override.is_delete():
        parent, _, name = key.rpartition(".")
        node = OmegaConf.select(config, parent) or OmegaConf.create()
        OmegaConf.set_struct(node, False)
        node.pop(name, None)
        return
    if OmegaConf.is_dict(OmegaConf.select(config, key)) and not isinstance(override.value(), dict):
        is_argument = OmegaConf.select(config, f"{key.rpartition('.')[0]}._target_") is not None
        if not is_argument:  # The annotation of an argument says whether it may be null.
            raise DetectorError(f"{key} is a group of settings. Set one of them, as in {key}.NAME=VALUE.")
    try:
        OmegaConf.update(config, key, override.value(), force_add=text.startswith("+"))
    except (ConfigAttributeError, ConfigKeyError) as error:
        raise DetectorError(hints.for_unknown_key(command, key, _keys(config))) from error
    except (TypeError, ValueError) as error:
        raise DetectorError(f"{text} does not fit that setting: {str(error).splitlines()[0]}") from error


def _keys(config: DictConfig) -> list[str]:
    keys = flatten(cast(Settings, OmegaConf.to_container(config)))
    return [key for key in keys if not key.endswith("_target_") and not key.startswith("choices.")]
