"""Runs a command once for each combination of its values, here or through a launcher such as Slurm's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from detector.errors import DetectorError
from detector.settings.command import Command
from detector.settings.resolving import resolve


def sweep[Outcome](command: Command, job: Callable[[Command], Outcome], default_folder: Path) -> list[Outcome]:
    """Each job gets a numbered folder within output_dir."""
    if "output_dir" not in command.typed:
        command = command.with_paths(output_dir=default_folder)
    hydra = Hydra(command.verb, command.config_loader())
    GlobalHydra.instance().initialize(hydra)
    try:
        resolve(replace(command, overrides=tuple(map(_first_of_sweep, command.overrides))))  # For its hints.
        batches = hydra.multirun(command.config_name, partial(_run, command, job), [*command.overrides])
    except HydraException as error:
        raise DetectorError("\n".join(str(error).splitlines()[:6])) from error
    finally:
        GlobalHydra.instance().clear()
    return [outcome.return_value for batch in batches for outcome in batch]


def _run[Outcome](command: Command, job: Callable[[Command], Outcome], _: DictConfig) -> Outcome:
    hydra = HydraConfig.get()
    overrides = cast(Any, OmegaConf.to_container(hydra.overrides.task))  # As typed, and not interpolated.
    command = replace(command, overrides=tuple(overrides), is_sweep=False)
    return job(command.with_paths(output_dir=hydra.runtime.output_dir))


def _first_of_sweep(text: str) -> str:
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
        first = next(override.sweep_string_iterator()) if override.is_sweep_override() else None
    except HydraException:
        return text
    return text if first is None else f"{override.get_key_element()}={first}"
