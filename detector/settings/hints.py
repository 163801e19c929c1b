"""Help: the keys that people use, and what a mistyped argument should have been."""

import re
from collections.abc import Iterable
from pathlib import Path

import yaml

from detector.errors import DetectorError, suggest
from detector.settings.command import Command, key_of
from detector.settings.parts import CONFIG_FOLDER
from detector.settings.value import Settings

# What other trainers call our settings. Of several keys, the first that the verb has is meant.
SYNONYMS = {
    "batch bs": ["trainer.batch_size", "evaluation.batch_size", "batch_size"],
    "batch_size": ["trainer.batch_size", "evaluation.batch_size"],
    "imgsz img img_size image_size input_size size": ["model.size"],
    "conf conf_thres confidence": ["threshold", "model.postprocessing.score_threshold"],
    "iou iou_thres": ["model.postprocessing.nms_threshold"],
    "max_det": ["model.postprocessing.max_per_image"],
    "lr0 learning_rate": ["trainer.lr"],
    "epoch max_epochs": ["trainer.epochs"],
    "num_workers": ["trainer.workers"],
    "amp half": ["trainer.precision"],
    "freeze": ["backbone.frozen_stages"],
    "weights ckpt pretrained": ["checkpoint"],
    "project name out output save_dir": ["output_dir"],
}
RESUMING = "To resume a run, name its folder with output_dir=FOLDER. It needs no other setting."


def help_text(command: Command, settings: Settings) -> str:
    """One screen of the verb's common keys, and then every option and every key with its value."""
    screens = yaml.safe_load((Path(__file__).parent / "help.yaml").read_bytes())
    groups = "".join(f"{group}: {', '.join(command.groups[group])}\n" for group in sorted(settings.choices))
    return (
        f"{screens[command.verb]}\nEvery option and setting follows. The files in {CONFIG_FOLDER} say what each does."
        f"\n\n{groups}\n{settings.without('choices').to_yaml()}"
    )


def refuse_malformed(command: Command) -> None:
    """Raises DetectorError for a word that is no override, or for an option that its group lacks."""
    for override in command.overrides:
        key, value = key_of(override), override.partition("=")[2]
        if key in command.groups and "=" in override and value not in command.groups[key]:
            if not (key == "experiment" and value == "null") and "hydra.searchpath" not in command.typed:
                raise DetectorError(_for_unknown_option(command, key, value))
        elif key == "model" and command.verb == "convert":
            raise DetectorError("Name the file with weights=FILE. It says which model it is.")
        elif re.match("hydra[./]", key) and not (command.is_sweep or key == "hydra.searchpath"):
            raise DetectorError(f"{key} is read only by a sweep, which -m starts. A run's folder is output_dir.")


def for_unreadable(text: str, keys: list[str]) -> str:
    if indexed := re.fullmatch(r"([\w.]+)((?:\[\d+\])+)=(.*)", text):
        key = _nearest(indexed[1], keys) or indexed[1]
        entry = indexed[2].replace("[", ".").replace("]", "")
        return f"Cannot read '{text}'. Set one entry as {key}{entry}={indexed[3]}, or them all as '{key}=[a,b,...]'."
    return f"Cannot read '{text}'. Settings are written key=value; quote a value with odd characters."


def for_flag(command: Command, flag: str, keys: list[str]) -> str:
    """For `--epochs 5` and `--epochs=5`."""
    word, _, value = flag.lstrip("-").partition("=")
    following = command.overrides[command.overrides.index(flag) + 1 :]
    if not value and following and not re.search(r"^-|=", following[0]):
        value = following[0]
    word = word.replace("-", "_")
    if word == "resume":
        return RESUMING
    if word in command.groups and value not in command.groups[word]:
        return f"Settings are written key=value, with no dashes. {_for_unknown_option(command, word, value)}"
    key = word if word in command.groups else _nearest(word, keys)
    advice = f"Write {key}={value or 'VALUE'}." if key else "--help lists them."
    return f"There is no flag {flag}: settings are written key=value. {advice}"


def for_unread_key(prefix: str, key: object, known: Iterable[str]) -> str:
    return f"Nothing reads the setting {prefix}{key}. {suggest(str(key), known)}"


def for_published_key(key: str) -> str:
    return (
        f"{key} is a setting of the published network, and this run would train one that is fitted to the data. "
        "To train the published network, add fit=false."
    )


def for_unknown_key(command: Command, key: str, keys: list[str]) -> str:
    if key.rpartition(".")[2] == "resume":
        return f"There is no setting '{key}'. {RESUMING}"
    group, name, nearest = key.partition(".")[0], key.rpartition(".")[2], _nearest(key, keys)
    if not nearest and group in ("data", "model"):
        for path in sorted((CONFIG_FOLDER / {"model": "model/published"}.get(group, group)).glob("*.yaml")):
            if f"  {name}:" in path.read_text():
                return f"There is no setting '{key}' here. {group}={path.stem} has one called {name}."
    hint = f"Did you mean {nearest}?" if nearest else suggest(key, [*keys, *command.groups])
    return f"There is no setting '{key}'. {hint if hint.startswith('Did') else '--help lists them all.'}"


def _nearest(word: str, keys: list[str]) -> str | None:
    """The key that a word is, is a synonym of, or is the end of."""
    last = word.rpartition(".")[2]
    meant = [word, *(key for words, options in SYNONYMS.items() if last in words.split() for key in options)]
    meant += sorted((key for key in keys if key.endswith(f".{last}")), key=lambda key: not key.startswith("trainer."))
    return next((key for key in meant if key in keys), None)


def _for_unknown_option(command: Command, group: str, option: str) -> str:
    options, mistake = command.groups[group], f"There is no {group}={option}."
    if group == "model" and re.search(r"\.(pt|pth|ckpt)$", option):
        return f"{mistake} A trained model is named with checkpoint={option}"
    if group == "data" and (re.search(r"[/\\.]", option) or Path(option).exists()):
        return f"{mistake} Your own data is named with data=custom data.root={option}"
    if "," in option:
        return f"{mistake} Add -m to run each of several options."
    starting_so = [name for name in options if option and name.startswith(option.lower())]
    hint = f"Did you mean {' or '.join(starting_so)}?" if starting_so else suggest(option, options)
    return f"{mistake} {hint}" + (f" For a folder: data=custom data.root={option}" if group == "data" else "")
