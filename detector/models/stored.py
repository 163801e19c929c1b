"""What each use of a checkpoint takes over from the settings stored in it."""

import math
from pathlib import Path
from typing import Any

from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.models.building import prior_keys, training_wh
from detector.models.migrations import with_named_splits
from detector.preprocessing import width_height
from detector.settings.command import Command
from detector.settings.parts import rename_parts, stored_name
from detector.settings.resolving import resolve
from detector.settings.value import AUTO, Settings

ARCHITECTURE = ("choices.model", "choices.backbone", "backbone", "model")
# A fine-tuning run takes these from its own recipe,
FROM_NEW_RECIPE = (
    "model.loss", "model.resize", "model.head.output_std", "model.head.object_prior",
    "backbone.frozen_stages", "backbone.frozen_norms",
)  # fmt: skip
# and with fit=true, these from its own data.
FROM_NEW_DATA = (
    "model.size", "model.window", "model.tile", "model.shrinks",
    "model.postprocessing.max_per_class", "model.postprocessing.max_per_image",
)  # fmt: skip
OF_THE_OLD_DATA = ("model.scale", "model.sized_by", "model.zoom", "model.zoom_range", "model.pixel_range")
# These belong to one start of a run, on one machine, so a resumed run does not inherit them.
OF_ONE_START = (
    "output_dir", "data.mirror", "loader.memory_share",
    "trainer.device", "trainer.workers", "trainer.cuda_graphs", "trainer.max_minutes", "trainer.profile",
)  # fmt: skip
# A resumed run may be given other values of these. Its data is compared by content, and its length on its own.
MAY_CHANGE = (*OF_ONE_START, "choices", "checkpoint", "fit", "fitting", "data", "trainer", "evaluation")
MAY_NOT_CHANGE = ("trainer.batch_size", "trainer.lr", "trainer.minutes", "evaluation.best_by")


def for_inference(stored: Settings) -> Settings:
    return stored.select(*ARCHITECTURE).without("model.loss")


def for_evaluation(command: Command, stored: Settings) -> Settings:
    """Unless other data is named, a model is scored on the data that it was scored on in training."""
    model, choice = for_inference(stored), stored.choices.get("data")
    if choice is None or command.typed.get("data", choice) != choice:
        return model
    model = model.with_values({"choices.data": choice})
    if "data" not in stored:
        return model
    roots = data_roots(stored) or [Path()]
    if "data.root" in command.typed and all(root.exists() for root in roots):
        typed = data_roots(resolve(command, model))
        if len(typed) != len(roots) or not all(map(_same_place, typed, roots)):
            return model  # Other folders, which need not have the same splits.
    return _with_data_found(command, model.with_values({"data": stored.data.without("mirror")}))


def for_fine_tuning(command: Command, stored: Settings) -> Settings:
    kept = stored.select(*ARCHITECTURE).without(*FROM_NEW_RECIPE, *OF_THE_OLD_DATA)
    kept = kept.with_values(stored.select("model.loss.iou_aware").flat())  # It decides what the trained scores mean.
    if (model := stored.choices.get("model")) not in command.groups["model"]:
        if "model" not in command.typed:
            raise DetectorError(f"The checkpoint has model={model}, whose config is not here. Add --config-dir.")
        kept = kept.without("choices.model")
    settings = resolve(command, kept)
    if settings.fit is not True:
        return kept
    # A published head has no neck, and ends below a fitted one that starts afresh. A .cfg's backbone holds its head.
    if not stored.model.neck.channels and stored.choices.backbone != "cfg":
        backbone = kept.without("model")
        if resolve(command, backbone).model.neck.channels:
            return backbone
    priors = dict.fromkeys(prior_keys(settings.model), AUTO)
    # A step may cost what the checkpoint's did, but not what its window grew to in order to hold large objects.
    usual_size = _smallest(stored.model.size, stored.get("fitting.usual_size"))
    window_size = _smallest(training_wh(stored.model), stored.get("fitting.window_size"), usual_size)
    sizing = {"fitting.usual_size": usual_size, "fitting.window_size": window_size}
    return kept.without(*FROM_NEW_DATA).with_values(priors | sizing)


def for_resuming(command: Command, stored: Settings) -> Settings:
    """Options such as `recipe=fast` mean what they did when the run began, whatever their files say today."""
    lengths = ("trainer.steps", "trainer.epochs")
    has_new_length = any(command.typed.get(key, "null") != "null" for key in lengths)
    # A run from before this key goes on without it. Only resolving tells whether a user's own loss takes it.
    if (key := "model.loss.min_negatives") not in stored and key in resolve(command.with_choices_and(), stored):
        stored = stored.with_values({key: None})
    return _with_data_found(command, stored.without(*OF_ONE_START, *(lengths if has_new_length else ())))


def changes(stored: Settings, settings: Settings) -> dict[str, tuple[Any, Any]]:
    """The stored and the present value of each setting that differs, and that a run must keep."""
    old, new = (
        each.without(*MAY_CHANGE).flat() | each.select(*MAY_NOT_CHANGE).flat()
        for each in (stored, rename_parts(settings, stored_name))
    )
    changed = {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
    # The checkpoint that a run started from may have moved, but may not be swapped for another.
    was, now = stored.checkpoint, settings.checkpoint
    if now and (not was or (Path(was).exists() and not _same_place(was, now))):
        changed["checkpoint"] = was, now
    return changed


def _smallest(*sizes: Any) -> Any:
    return min(filter(None, sizes), key=lambda size: math.prod(width_height(size)))


def _with_data_found(command: Command, stored: Settings) -> Settings:
    """If the data is no longer where it was, its default place is tried."""
    if not (roots := data_roots(stored)):
        return stored
    if gone := [root for root in roots if not root.exists()]:
        stored = stored.without("data.root")
    if (root := resolve(command, stored).data.get("root")) is None:
        raise DetectorError(
            f"The model's data is no longer in {(gone or roots)[0]}. Say where it is with data.root=FOLDER."
        )
    return with_named_splits(stored, root)


def _same_place(first: str | Path, second: str | Path) -> bool:
    return Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
