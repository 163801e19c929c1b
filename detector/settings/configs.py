"""The YAML files: which of them a command chooses, and what they add up to."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detector.errors import DetectorError
from detector.settings.command import Command
from detector.settings.parts import CONFIG_FOLDER, inherited_by, stored_name
from detector.settings.value import Settings

version.setbase("1.3")
setup_globals()


class UserConfigs(FileConfigSource):
    """The files under --config-dir. Hydra would see a `# @package` line only if nothing at all came before it."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        path, group = Path(self.path, self._normalize_file_name(config_path)), config_path.rpartition("/")[0]
        try:
            text = path.read_text("utf-8-sig")
            config = OmegaConf.load(path)
        except UnicodeDecodeError:
            raise DetectorError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (yaml.YAMLError, OmegaConfBaseException) as error:
            tabs = " Indent with spaces, since YAML allows no tabs." * bool(re.search(r"(?m)^ *\t", text))
            raise DetectorError(f"{path} is not valid YAML.{tabs}\n{error}") from None
        if not OmegaConf.is_dict(config):
            raise DetectorError(f"{path} must hold lines of `key: value`.")
        stated = re.search(r"(?m)^\s*#\s*@package\s+(\S+)", text)
        # An experiment or a model file holds whole settings, and so does any file that spells out its own group.
        implied = "_global_" if group in ("experiment", "model") or group in config else None
        return ConfigResult(self.provider, self.full_path(), config, {"package": stated[1] if stated else implied})


def config_loader(command: Command) -> ConfigLoaderImpl:
    """Hydra's, without the global state of its public entry points."""
    search_path = create_config_search_path(str(CONFIG_FOLDER))
    if command.config_dir:
        SourcesRegistry.instance().register(UserConfigs)
        search_path.prepend("command-line", f"user://{command.config_dir}", anchor="schema")
    return ConfigLoaderImpl(search_path)


@lru_cache(maxsize=64)
def compose(command: Command) -> Settings:
    """What the files give for a command that only chooses options. Interpolations are still to be resolved."""
    loader, values = config_loader(command), Settings()
    try:
        overrides, files = loader._parse_overrides_and_create_caching_repo(command.config_name, [*command.overrides])
        chosen = create_defaults_list(files, command.config_name, overrides, prepend_hydra=True, skip_missing=False)
    except HydraException as error:
        raise DetectorError("\n".join(str(error).splitlines()[:6])) from error
    for entry in chosen.defaults:
        if not str(entry.config_path).startswith("hydra/"):
            _refuse_namesake(command, f"{entry.config_path}.yaml")
            layer: Any = OmegaConf.to_container(files.load_config(str(entry.config_path)).config)  # type: ignore[union-attr]
            layer.pop("defaults", None)
            values = overlay(values, Settings().with_values({entry.package: layer}) if entry.package else layer)
    choices = {group: option for group, option in chosen.overrides.known_choices.items() if group in command.groups}
    return Settings({"choices": choices, **values}).without("hydra")


def overlay(base: Settings, layer: Mapping[str, Any]) -> Settings:
    """The layer's values replace the base's, key by key. A part that changes class keeps only what still applies."""
    values = dict(base)
    if "_target_" in base and stored_name(layer.get("_target_", base._target_)) != stored_name(base._target_):
        values = inherited_by(layer["_target_"], base)
    for key, value in layer.items():
        are_groups = isinstance(value, Mapping) and isinstance(values.get(key), Settings)
        values[key] = overlay(values[key], value) if are_groups else value
    return Settings(values)


def _refuse_namesake(command: Command, name: str) -> None:
    found = {(folder / name).resolve() for folder in command.config_folders if (folder / name).exists()}
    if len(found) > 1 and "/" in name:
        raise DetectorError(
            f"{name} in --config-dir has the name of a packaged config, which would be read instead. Rename it."
        )
