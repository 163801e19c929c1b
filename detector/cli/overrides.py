"""Between what users type and what Hydra accepts: quoting, checking, and explaining mistakes."""

import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from detector.errors import DetectorError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

PATH_KEYS = (
    "output_dir",
    "checkpoint",
    "detections",
    "source",
    "weights",
    "cfg",
    "names",
    "data.root",
    "data.mirror",
    "backbone.weights",
)
NAME_LIST_KEYS = ("classes", "data.classes", "data.train", "data.eval")
# Keys that default to null, and the kind of number that they take.
_WHOLE = re.compile(
    r"(.*\.)?(steps|batch_size|workers|size|max_per_\w+|\w+_per_box|\w+_every|accumulation|seed|count|frozen_stages)"
)
_REAL = re.compile(
    r"(.*\.)?(lr|epochs|\w+_minutes|\w+_threshold|ema_decay|clip_norm|output_std|object_prior|mosaic|mixup)"
)
_MAY_BE_NULL = re.compile(
    r"recipe\.(steps|epochs|ema_decay|clip_norm)|.*\.(output_std|object_prior|max_per_class|priors_per_box|\w+_minutes)"
)


def protect_text(arguments: list[str]) -> list[str]:
    """Quotes paths and names, in which Hydra would trip on spaces, `=`, brackets or accents, and expand `${...}`."""
    sweeping = bool({"-m", "--multirun"} & {*arguments})
    # Outside a sweep Hydra would ignore a launcher, and run the job here.
    sweeping = sweeping or "hydra/launcher" in map(_key_of, arguments)
    protected = ["--multirun"] if sweeping else []
    for argument in (argument for argument in arguments if argument not in ("-m", "--multirun")):
        key, equals, value = argument.partition("=")
        if re.fullmatch(r"(?i)null|true|false|[-\d.]+", value) and options(key):
            value = quoted(value)  # Hydra crashes on a group's option that is not text.
        elif equals and value not in ("", "null") and not {"'", '"'} & {value[0], value.lstrip("[")[:1]}:
            if key in PATH_KEYS:
                value = ",".join(map(quoted, value.split(",") if sweeping else [value]))
            elif key in NAME_LIST_KEYS and not sweeping:
                names = value[1:-1] if value[0] + value[-1] == "[]" else value
                value = f"[{','.join(quoted(name.strip()) for name in names.split(','))}]"
        protected.append(key + equals + value)
    if sweeping and "output_dir" not in map(_key_of, arguments):
        protected.append(f"output_dir=runs/sweep-{time.strftime('%Y%m%d-%H%M%S')}")
    return protected


def quoted(text: str) -> str:
    return QuotedString(escaped(text), Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Text in which OmegaConf finds nothing to interpolate."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def typed_overrides() -> dict[str, str]:
    """The running job's overrides, by key."""
    overrides = cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))  # As typed, not interpolated.
    return {_key_of(override): override for override in overrides}


def training_config(*overrides: str) -> DictConfig:
    """The config that `train` would run with these overrides, for use outside a job."""
    return _compose_alone("train", protect_text(list(overrides)))


def describe_settings(config_name: str, arguments: list[str]) -> str:
    """The text of --help: the groups to choose from, and every key with the value that it would have."""
    config = _compose_alone(config_name, [argument for argument in arguments if "=" in argument], with_hydra=True)
    groups = "".join(f"{group}: {', '.join(options(group))}\n" for group in sorted(_groups(config)))
    settings = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    usage = f"Choose with group=option, and set with key=value. {CONFIG_FOLDER} says what each key does."
    return f"{usage}\n\n{groups}\n{OmegaConf.to_yaml(settings)}"


def _compose_alone(config_name: str, overrides: list[str], with_hydra: bool = False) -> DictConfig:
    GlobalHydra.instance().clear()
    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        return compose(config_name, overrides, return_hydra_config=with_hydra)


def _groups(config: DictConfig) -> list[str]:
    return [group for group in config.hydra.runtime.choices if "/" not in group]


def recompose(defaults: list[str], forced: Sequence[str] = ()) -> DictConfig:
    """The running job's config, with other defaults for what the user did not type, and `forced` even if they did."""
    typed = typed_overrides() | {_key_of(override): override for override in forced}
    added = [override for override in defaults if _key_of(override) not in typed]
    return compose(HydraConfig.get().job.config_name, [*added, *typed.values()])


def choice(group: str) -> str | None:
    return HydraConfig.get().runtime.choices.get(group)


def options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIG_FOLDER / group).glob("*.yaml"))


def flatten(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dictionaries as dotted keys."""
    for key, value in node.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def check_values(config: DictConfig) -> None:
    """Typed values must be of the kind that they replace."""
    try:
        values = dict(flatten(OmegaConf.to_container(config, resolve=True)))
    except OmegaConfBaseException as error:
        raise DetectorError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    typed = typed_overrides()
    choices = [override for key, override in typed.items() if options(key)]
    if len(choices) == len(typed):
        return
    defaults = dict(flatten(OmegaConf.to_container(compose(HydraConfig.get().job.config_name, choices))))
    for key in typed.keys() & values.keys():
        if kind := _expected_kind(key, values[key], defaults.get(key)):
            raise DetectorError(f"{key} must be {kind}, not '{values[key]}'.")


def _expected_kind(key: str, value: Any, default: Any) -> str | None:
    """What the value should have been; None if it will do."""
    if value is None and (default is None or _MAY_BE_NULL.fullmatch(key)):
        return None
    if isinstance(default, list):
        return None if isinstance(value, list) or (key in NAME_LIST_KEYS and value) else "a list, like [1,2]"
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "true or false"
    if _WHOLE.fullmatch(key):
        return None if type(value) is int and value >= 0 else "a whole number, 0 or more"
    if _REAL.fullmatch(key) or type(default) in (int, float):
        return None if type(value) in (int, float) else "a number"
    return None


def explain_mistake(error: HydraException, config_name: str, arguments: list[str]) -> str:
    """A short message for an error in composing the config, with the nearest right key or choice."""
    typed = {_key_of(argument): argument.partition("=")[2] for argument in arguments if "=" in argument}
    if isinstance(error, OverrideParseException):
        return f"Cannot read '{error.override}'. Settings are written key=value; quote a value with odd characters."
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("recipe/"):
            return f"{group.replace('/', '=')} has no settings for model={option}: there is no {group}/{option}.yaml."
        if known := error.options or options(group):
            return f"There is no {group}={option}. {suggest(option, known)}"
    if mistyped := re.match(r"Could not override '([^']+)'", str(error)):
        if mistyped[1] == "model" and config_name != "train":
            return "The file that you name says which model it is. Leave model= out."
        choices = [f"{key}={value}" for key, value in typed.items() if value in options(key)]
        config = _compose_alone(config_name, [c for c in choices if _key_of(c) != mistyped[1]], with_hydra=True)
        keys = [key for key, _ in flatten(OmegaConf.to_container(config)) if not re.match(r"hydra\.|.*_target_", key)]
        return f"There is no setting '{mistyped[1]}'. {_nearest_key(mistyped[1], keys + _groups(config))}"
    return "\n".join(str(error).splitlines()[:6])


def _nearest_key(word: str, keys: list[str]) -> str:
    last = word.rpartition(".")[2]
    if same_end := sorted(
        (key for key in keys if key.endswith(f".{last}")), key=lambda key: not key.startswith("trainer.")
    ):
        return f"Did you mean {same_end[0]}?"
    hint = suggest(word, keys)
    return hint if hint.startswith("Did") else "--help lists them all."


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")
