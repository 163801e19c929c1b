"""The one place where settings are merged: the config files, then fitted, stored and typed values."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from detector.errors import DetectorError
from detector.settings import hints
from detector.settings.command import Command, escaped, key_of
from detector.settings.configs import compose, overlay
from detector.settings.parts import parts_named_in, rename_parts
from detector.settings.value import Settings

NOTHING = Settings()
# What a verb must know before it can read a checkpoint or a stored run, and so before it knows all its keys.
_FIRST_NEEDS = ("checkpoint", "detections", "source", "precision", "output_dir", "trainer.device")


def resolve(command: Command, stored: Settings = NOTHING, fitted: Mapping[str, Any] = NOTHING) -> Settings:
    """A command's settings. Under `choices` is the option chosen in each config group.

    stored: the settings that it takes over from a checkpoint.
    fitted: a value for each dotted key that is `auto`. So stored and typed values win over fitted ones.
    """
    hints.refuse_malformed(command)
    _find_own_modules(command)
    paths = parts_named_in(command.config_folders, command.overrides)
    stored = rename_parts(stored, lambda name: paths.get(name, name))
    defaults = _defaults(command, stored)
    config = _as_config(overlay(defaults, _escaped(stored.without("choices"))))
    try:
        for override in command.overrides:
            if not command.is_choice(override):
                _apply(config, override, command, stored)
        for key, value in fitted.items():
            OmegaConf.update(config, key, value, force_add=True)
        settings = Settings(cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)))
    except OmegaConfBaseException as error:
        raise DetectorError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return _without_variables(command, settings, defaults, stored)


def first_needs(command: Command) -> Settings:
    """The files and the device that a command names. Other keys wait, since a checkpoint may add to them."""
    return resolve(command.with_choices_and(*_FIRST_NEEDS, "fit")).select("choices.model", *_FIRST_NEEDS)


def training_settings(*overrides: str) -> Settings:
    """The settings that `train` would start from, for scripts that build its parts themselves. Nothing is fitted."""
    return resolve(Command.parse("train", overrides))


def _defaults(command: Command, stored: Settings) -> Settings:
    """What the files give for the chosen options. `fit` decides between the published and the fitted model files."""
    published = _composed(command, stored)
    if "fit" not in published:
        return published
    config = _as_config(overlay(published, stored.select("fit")))
    for override in command.overrides:
        if key_of(override) == "fit":
            _apply(config, override, command, stored)
    return _composed(command, stored, "model/form=fitted") if config.get("fit") is True else published


def _composed(command: Command, stored: Settings, *more: str) -> Settings:
    choices, typed = stored.get("choices", {}), command.with_choices_and()
    for group, option in choices.items():
        if option is not None and typed.typed.get(group, option) != option:
            raise DetectorError(
                f"The stored model or run has {group}={option}, not {typed.typed[group]}. Leave {group}= out to keep "
                "it, or start a new run: in another output_dir, and with no checkpoint."
            )
    chosen = {group: f"{group}={name}" for group, name in choices.items() if name in command.groups.get(group, [])}
    chosen |= {key_of(override): override for override in typed.overrides if override != "experiment=null"}
    if command.verb in ("eval", "predict", "export"):
        chosen.pop("model", None)  # They take the whole model from the checkpoint.
    # A user's files may be edited between two commands, so only what the packaged ones give is reused by later ones.
    started = command.started if command.config_dir or "hydra.searchpath" in chosen else 0
    settings = compose(replace(command, overrides=(*chosen.values(), *more), started=started))
    return settings.with_values({f"choices.{group}": choices[group] for group in choices if group not in typed.typed})


def _apply(config: DictConfig, text: str, command: Command, stored: Settings) -> None:
    """Applies one typed `key=value`."""
    if text.startswith("-"):
        raise DetectorError(hints.for_flag(command, text, _keys(config)))
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
    except OverrideParseException as error:
        raise DetectorError(hints.for_unreadable(text, _keys(config))) from error
    key, value = override.key_or_group, override.value()
    parent, _, name = key.rpartition(".")
    if override.is_sweep_override():
        raise DetectorError(f"{text} has several values. Add -m to run each, or write a list as {key}=[a,b].")
    if override.is_delete():
        node = OmegaConf.select(config, parent) or OmegaConf.create()
        OmegaConf.set_struct(node, False)
        node.pop(name, None)
        return
    if OmegaConf.is_dict(OmegaConf.select(config, key)) and not isinstance(value, dict):
        is_argument = OmegaConf.select(config, f"{parent}._target_") is not None
        if not is_argument:  # The annotation of an argument says whether it may be null.
            raise DetectorError(f"{key} is a group of settings. Set one of them, as in {key}.NAME=VALUE.")
    try:
        if name == "_target_" and OmegaConf.is_dict(part := OmegaConf.select(config, parent)):
            changed = overlay(Settings(cast(dict[str, Any], OmegaConf.to_container(part))), {name: value})
            OmegaConf.update(config, parent, changed.to_dict(), merge=False)
        else:
            OmegaConf.update(config, key, value, force_add=text.startswith("+"))
    except (ConfigAttributeError, ConfigKeyError) as error:
        if config.get("fit") is True and "model" not in stored and _is_published(key, command, stored):
            raise DetectorError(hints.for_published_key(key)) from error
        raise DetectorError(hints.for_unknown_key(command, key, _keys(config))) from error
    except (TypeError, ValueError) as error:
        raise DetectorError(f"{text} does not fit that setting: {str(error).splitlines()[0]}") from error


def _is_published(key: str, command: Command, stored: Settings) -> bool:
    return re.sub(r"(\.\d+)+$", "", key) in _composed(command, stored)


def _without_variables(command: Command, settings: Settings, defaults: Settings, stored: Settings) -> Settings:
    """A user's file may add a top-level key only to refer to it, as in `size: ${side}`."""
    known = {*compose(Command(command.verb, started=0)), *command.groups, *stored, "fitting"}
    for key in settings.keys() - known:
        if f"${{{key}" not in repr(defaults):
            raise DetectorError(hints.for_unread_key("", key, known))
    return settings.select(*known)


def _find_own_modules(command: Command) -> None:
    if command.config_dir or any("_target_" in override for override in command.overrides):
        sys.path += {str(folder) for folder in (command.config_dir, Path.cwd()) if folder} - {*sys.path}


def _as_config(settings: Settings) -> DictConfig:
    return OmegaConf.create(settings.to_dict(), flags={"struct": True})


def _escaped(value: Any) -> Any:
    """Stored text is never interpolated."""
    if isinstance(value, Mapping):
        return {key: _escaped(entry) for key, entry in value.items()}
    if isinstance(value, tuple):
        return [*map(_escaped, value)]
    return escaped(value) if isinstance(value, str) else value


def _keys(config: DictConfig) -> list[str]:
    keys = Settings(cast(dict[str, Any], OmegaConf.to_container(config))).flat()
    return [key for key in keys if not key.endswith("_target_") and not key.startswith("choices.")]
