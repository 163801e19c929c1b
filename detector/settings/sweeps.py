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
from detector.settings.command import Command, key_of
from detector.settings.configs import config_loader
from detector.settings.resolving import resolve


def sweep[Outcome](command: Command, job: Callable[[Command], Outcome], default_folder: Path) -> list[Outcome]:
    """Each job gets a numbered folder within output_dir."""
    if "://" in command.typed.get("source", ""):
        raise DetectorError("A sweep logs and stores its arguments, so it takes no stream's URL. Run each on its own.")
    if "output_dir" not in command.typed:
        command = command.with_paths(output_dir=default_folder)
    hydra = Hydra(command.verb, config_loader(command))
    GlobalHydra.instance().initialize(hydra)
    try:
        of_jobs = [text for text in command.overrides if command.is_choice(text) or key_of(text)[:5] != "hydra"]
        resolve(replace(command, overrides=tuple(map(_first_of_sweep, of_jobs))))  # For its hints.
        # Hydra only lists the jobs. It knows no fitted or stored keys, so `++` keeps it from refusing them.
        forced = [f"++{text}" if text in of_jobs and _sets_value(command, text) else text for text in command.overrides]
        batches = hydra.multirun(command.config_name, partial(_run, command, job), forced)
    except HydraException as error:
        raise DetectorError("\n".join(str(error).splitlines()[:6])) from error
    finally:
        GlobalHydra.instance().clear()
    return [outcome.return_value for batch in batches for outcome in batch]


def _run[Outcome](command: Command, job: Callable[[Command], Outcome], _: DictConfig) -> Outcome:
    hydra, added = HydraConfig.get(), {key_of(text) for text in command.overrides if text.startswith("++")}
    overrides = cast(Any, OmegaConf.to_container(hydra.overrides.task))  # As typed, and not interpolated.
    overrides = [text if key_of(text) in added else text.removeprefix("++") for text in overrides]
    command = replace(command, overrides=tuple(overrides), is_sweep=False)
    return job(command.with_paths(output_dir=hydra.runtime.output_dir))


def _sets_value(command: Command, text: str) -> bool:
    return not (command.is_choice(text) or text.startswith(("+", "~")))


def _first_of_sweep(text: str) -> str:
    try:
        override = OverridesParser.create().parse_overrides([text])[0]
        first = next(override.sweep_string_iterator()) if override.is_sweep_override() else None
    except HydraException:
        return text
    return text if first is None else f"{override.get_key_element()}={first}"
