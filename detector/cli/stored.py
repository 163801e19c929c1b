"""What each use of a checkpoint takes over from the settings stored in it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from detector.errors import DetectorError
from detector.models.checkpoint import Checkpoint, read_checkpoint
from detector.settings.command import Command
from detector.settings.parts import Settings, flatten, rename_parts, stored_name
from detector.settings.resolving import preview, resolve, select

log = logging.getLogger(__name__)

ARCHITECTURE = ("choices.model", "choices.backbone", "backbone", "model")
# A fine-tuning run takes these from its own recipe.
FROM_NEW_RECIPE: tuple[str, ...] = ("model.loss", "model.resize", "model.head.output_std", "model.head.object_prior")
FROM_NEW_RECIPE += ("backbone.frozen_stages", "backbone.frozen_norms")
# These belong to one start of a run, on one machine, so a resumed run does not inherit them.
OF_ONE_START: tuple[str, ...] = ("output_dir", "data.mirror", "trainer.device", "trainer.workers")
OF_ONE_START += ("trainer.cuda_graphs", "trainer.max_minutes", "trainer.profile")
# A resumed run may be given other values of these. Its data is compared by content, and its length on its own.
MAY_CHANGE = ("output_dir", "choices", "checkpoint", "fit", "data", "trainer", "evaluation")
FITTED = ("model.", "loader.mosaic", "augment.flip_probability")  # Where `fit` leaves what no config says.
MAY_NOT_CHANGE = ("trainer.batch_size", "trainer.lr", "evaluation.best_by")


def named_checkpoint(command: Command) -> Checkpoint:
    if (path := preview(command)["checkpoint"]) is None:
        raise DetectorError("Name a model with checkpoint=FILE.")
    return read_checkpoint(Path(str(path)).expanduser())


def for_inference(command: Command, stored: Settings) -> Settings:
    return resolve(command, select(stored, *ARCHITECTURE, without=("model.loss",)))


def for_evaluation(command: Command, stored: Settings) -> Settings:
    """Unless other data is named, a model is scored on the data that it was scored on in training."""
    choice = stored["choices"].get("data")
    if choice is None or command.typed.get("data", choice) != choice:
        return for_inference(command, stored)
    kept = select(stored, *ARCHITECTURE, "choices.data", without=("model.loss",))
    settings = resolve(command, kept)
    if "data" not in stored:
        return settings
    root = Path(stored["data"].get("root") or "")
    if "data.root" in command.typed and root.exists() and not _same_place(settings["data"]["root"], root):
        return settings  # Another folder, which need not have the same splits.
    return _with_stored_data(command, kept | select(stored, "data", without=OF_ONE_START))


def for_new_run(command: Command) -> tuple[Settings, Checkpoint | None]:
    """Also returns the checkpoint that the run starts from, if one is named."""
    if not preview(command)["checkpoint"]:
        return resolve(command), None
    source = named_checkpoint(command)
    return _for_fine_tuning(command, source["settings"]), source


def _for_fine_tuning(command: Command, stored: Settings) -> Settings:
    if (model := stored["choices"].get("model")) not in command.groups["model"]:
        if "model" not in command.typed:
            raise DetectorError(f"The checkpoint has model={model}, whose config is not here. Add --config-dir.")
        stored = select(stored, without=("choices.model",))
    # The head that `fit` gives SSD replaces that of the model's file whole, with whatever the recipe says of it,
    # and has a loss to match.
    kept = ("model.head.", "model.loss") if stored["model"]["head"]["_target_"] == "PyramidHead" else ()
    renewed = tuple(key for key in FROM_NEW_RECIPE if not key.startswith(kept))
    return resolve(command, select(stored, *ARCHITECTURE, without=renewed))


def for_resuming(command: Command, stored: Settings) -> Settings:
    """Options such as `recipe=fast` mean what they did when the run began, whatever their files say today."""
    lengths = ("trainer.steps", "trainer.epochs")
    replaced = lengths if command.typed.keys() & {*lengths} else ()
    settings = _with_stored_data(command, {"fit": False} | select(stored, without=(*OF_ONE_START, *replaced)))
    if command.typed.keys() & command.groups.keys() and not stored["checkpoint"]:
        with suppress(DetectorError):
            overruled = changes(rename_parts(settings, stored_name), resolve(command))
            if overruled := {k: v for k, v in overruled.items() if not (settings["fit"] and k.startswith(FITTED))}:
                shown = [f"{key}={kept}, not {new}" for key, (kept, new) in overruled.items()]
                log.warning("The run keeps the settings that it began with: %s", "; ".join(shown[:6]))
    return settings


def changes(stored: Settings, settings: Settings) -> dict[str, tuple[Any, Any]]:
    """The stored and the present value of each setting that differs, and that a run must keep."""
    old, new = (
        flatten(select(each, without=MAY_CHANGE)) | flatten(select(each, *MAY_NOT_CHANGE))
        for each in (stored, rename_parts(settings, stored_name))
    )
    changed = {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
    # The checkpoint that a run started from may have moved, but may not be swapped for another.
    was, now = stored["checkpoint"], settings["checkpoint"]
    if now and (not was or (Path(was).exists() and not _same_place(was, now))):
        changed["checkpoint"] = was, now
    return changed


def _with_stored_data(command: Command, stored: Settings) -> Settings:
    """If the data is no longer where it was, its default place is tried."""
    root = stored.get("data", {}).get("root")
    if root is None or Path(root).exists():
        return resolve(command, stored)
    settings = resolve(command, select(stored, without=("data.root",)))
    if settings["data"].get("root") is None:
        raise DetectorError(f"The model's data is no longer in {root}. Say where it is now with data.root=FOLDER.")
    return settings


def _same_place(first: str | Path, second: str | Path) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
