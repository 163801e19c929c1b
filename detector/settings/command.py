"""What was typed."""

import argparse
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from detector.errors import DetectorError
from detector.settings.parts import CONFIG_FOLDER

# The values of these keys are taken as text, in which Hydra would trip on spaces, `=`, brackets or accents.
PATH_KEYS = {"output_dir", "checkpoint", "detections", "source", "weights", "cfg", "names"}
PATH_KEYS |= {"data.root", "data.mirror", "backbone.weights"}
NAME_LIST_KEYS = {"classes", "data.classes", "data.train", "data.val", "data.eval"}


@dataclass(frozen=True)
class Command:
    verb: str
    overrides: tuple[str, ...] = ()  # In Hydra's syntax.
    config_dir: Path | None = None
    is_sweep: bool = False
    show: str | None = None  # "help" or "settings", in place of running.
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def parse(cls, verb: str, arguments: Sequence[object]) -> "Command":
        """Flags and `key=value` overrides, in any order."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("--config-dir", "-cd", type=lambda text: Path(text).expanduser().absolute())
        parser.add_argument("--multirun", "-m", action="store_true")
        parser.add_argument("--help", "-h", action="store_true")
        parser.add_argument("--cfg", "-c", choices=["job"])
        parser.add_argument("--resolve", action="store_true")  # Hydra's habit; what --cfg shows is always resolved.
        try:
            flags, overrides = parser.parse_known_args([*map(str, arguments)])
        except argparse.ArgumentError as error:
            raise DetectorError(f"{error}.") from None
        if flags.config_dir and not flags.config_dir.is_dir():
            raise DetectorError(f"--config-dir is {flags.config_dir}, which is not a folder.")
        is_sweep = flags.multirun or "hydra/launcher" in map(key_of, overrides)  # Only a sweep uses a launcher.
        show = "help" if flags.help else "settings" if flags.cfg else None
        return cls(verb, tuple(_protected(text, is_sweep) for text in overrides), flags.config_dir, is_sweep, show)

    @property
    def config_name(self) -> str:
        return "train" if self.verb in ("check", "fetch") else self.verb  # So that they take a run's own command.

    @property
    def typed(self) -> dict[str, str]:
        """Each typed key, with its value as text."""
        return {key_of(override): override.partition("=")[2] for override in self.overrides}

    @property
    def config_folders(self) -> list[Path]:
        return [CONFIG_FOLDER, *filter(None, [self.config_dir])]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The options of each config group."""
        groups: dict[str, list[str]] = {}
        for path in sorted(path for folder in self.config_folders for path in folder.glob("*/*.yaml")):
            groups.setdefault(path.parent.name, []).append(path.stem)
        return groups

    def is_choice(self, override: str) -> bool:
        """Whether it chooses among config files, as `model=ssd300` does, and sets no value."""
        return key_of(override) in (*self.groups, "hydra.searchpath")

    def with_choices_and(self, *keys: str) -> "Command":
        """The command without the overrides of any other keys."""
        return replace(self, overrides=tuple(o for o in self.overrides if self.is_choice(o) or key_of(o) in keys))

    def naming_own_parts(self, verb: str) -> "Command":
        """A command of another verb with just what names a user's own classes."""
        keys = ("backbone", "backbone._target_", "model.head._target_")
        return replace(self, verb=verb, overrides=tuple(o for o in self.overrides if key_of(o) in keys))

    def with_paths(self, **paths: object) -> "Command":
        others = (override for override in self.overrides if key_of(override) not in paths)
        return replace(self, overrides=(*others, *(f"{key}={_quoted(str(path))}" for key, path in paths.items())))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def as_overrides(values: Mapping[str, object]) -> str:
    """Dotted keys and their values, as a shell takes them."""
    texts = (key + "=" + json.dumps(value, separators=(",", ":")).replace('"', "") for key, value in values.items())
    return " ".join(f"'{text}'" if "[" in text else text for text in texts)


def escaped(text: str) -> str:
    """Text in which OmegaConf finds nothing to interpolate."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _quoted(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def _protected(override: str, is_sweep: bool) -> str:
    """The override with its paths or names quoted, unless the user has quoted them."""
    key, _, value = override.partition("=")
    if value in ("", "null") or {"'", '"'} & {value[0], value.lstrip("[")[:1]}:
        return override
    # A folder's own name may be in brackets too.
    is_list = key == "data.root" and value[0] + value[-1] == "[]" and not os.path.lexists(value)
    if is_list and is_sweep:
        return override
    if key in PATH_KEYS and not is_list:
        return f"{key}={','.join(map(_quoted, value.split(',') if is_sweep else [value]))}"
    if is_list or (key in NAME_LIST_KEYS and not is_sweep):
        names = value[1:-1] if value[0] + value[-1] == "[]" else value
        return f"{key}=[{','.join(_quoted(name.strip()) for name in names.split(','))}]"
    return override
