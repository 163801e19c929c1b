"""Checkpoints of earlier formats, brought up to the present one as they are read."""

from pathlib import Path
from typing import Any

from detector.datasets.discovery.history import History
from detector.datasets.discovery.holdout import portion
from detector.datasets.discovery.roles import Divider
from detector.datasets.index import DatasetIndex
from detector.datasets.labels import Problem, Split
from detector.settings.parts import OWN, build, packaged_parts, rename_parts
from detector.settings.value import Settings

_FORMAT_1_CLASSES = {
    "vgg16": "VGG16",
    "darknet19": "Darknet19",
    "tiny": "TinyNet",
    "timm": "TimmBackbone",
    "ssd": "SSDHead",
    "yolov2": "YoloHead",
}
_FORMAT_1_DATA = {"voc": "VOC", "voc07": "VOC", "coco": "COCO", "shapes": "Shapes"}


def migrated(checkpoint: dict[str, Any]) -> dict[str, Any]:
    for version, migrate in {1: _from_format_1, 2: _from_format_2}.items():
        if checkpoint["format_version"] == version:
            checkpoint = migrate(checkpoint) | {"format_version": version + 1}
    if isinstance(training := checkpoint.get("training"), dict):
        training.setdefault("contents", {})  # Earlier runs did not store what their images held.
    return checkpoint


def with_hold_out(checkpoint: dict[str, Any], root: Path, divide: Divider) -> Divider:
    """`divide`, except on the run's own data if the checkpoint is from before `held_out` was stored.

    Its hold-out is then what it was not trained on. The earliest did not store that either, but went by rank alone.
    """
    stored, history = checkpoint["settings"], History.of(checkpoint["about"])
    if "held_out" in checkpoint["about"] or "data.holdout" not in stored:
        return divide

    def as_in_the_run(pool: Split, problems: list[Problem]) -> tuple[Split, Split]:
        paths, share = [image.path for image in pool.images], stored.data.holdout
        if len(history.trained_on):
            count = len(paths) - len(history.among_trained(paths))
            is_own = len(paths) - count >= (1 - share) / 2 * len(paths)
        else:
            count, place = portion(len(paths), share), Path(stored.data.get("root") or root)
            is_own = not place.exists() or place.samefile(root)
        # A fine-tuned model may have seen some of its hold-out before, so last.pt's own count is better.
        sizes = {
            use: DatasetIndex.images_in(text) for use, text in checkpoint.get("training", {}).get("data", {}).items()
        }
        if sum(sizes.values()) == len(paths):
            count = max(count, sizes["scoring"])
        if is_own and count:
            return history.same_hold_out(pool, problems, count, stored.data.holdout_seed)
        return divide(pool, problems)

    return as_in_the_run


def with_named_splits(stored: Settings, root: str) -> Settings:
    """Stored settings whose splits mean today what they meant to the run. Only the data in `root` can tell.

    Format 1, and format 2 under `split_rule: 1`, scored on test and chose best.pt on it too, and trained on val.
    """
    if "data.split_rule" not in stored:
        return stored
    stored = stored.without("data.split_rule")
    labels = build(stored.data, root=root).read(["eval"], needs_images=False)
    scored = labels.roles["eval"].name
    if stored.data.eval is None and scored not in labels.splits:
        return stored
    names = {"data.val": stored.data.eval or scored, "data.eval": stored.data.eval or scored}
    if scored == "test" and "val" in labels.splits and stored.data.train is None:
        names["data.train"] = [name for name in ("train", "val", "trainval") if name in labels.splits]
    return stored.with_values(names)


def _from_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """It stored the number of its rule for splits. Rule 2 is today's, and `with_named_splits` replaces rule 1."""
    settings = Settings(checkpoint["settings"])
    if settings.get("data.split_rule") == 2:
        settings = settings.without("data.split_rule")
    if settings.get("model.loss.iou_aware", False) is None:
        settings = settings.with_values({"model.loss.iou_aware": False})
    if settings.get("model.neck.channels"):  # What fitting started from was then a constant.
        settings = settings.with_values({"fitting.usual_size": 512 if settings.choices.model == "ssd512" else 300})
    # Keys that came later are given the values under which the run was trained.
    later: dict[str, Any] = dict.fromkeys(["model.zoom", "model.zoom_range", "model.pixel_range"])
    later |= {"model.scale": "auto", "model.sized_by": "image", "model.shrinks": []}
    later["model.postprocessing.voters"] = None
    settings = settings.with_values(later | ({"loader.max_background": None} if "loader" in settings else {}))
    return checkpoint | {"settings": settings.to_dict()}


def _from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept its settings in three places: the model's description, `about`, and a run's `identity`."""
    model, about, training = checkpoint["model"], checkpoint["about"], checkpoint.get("training")
    choices = {group: about.get(group) for group in ("model", "backbone", "data")}
    settings: dict[str, Any] = {"choices": choices, "model": {}, "fit": False}
    upgraded = {}
    if training:
        identity = dict(training["identity"])
        data = {use: identity.pop(f"data ({use})") for use in ("training", "scoring")}
        settings["choices"] |= {"recipe": None, "augment": None}  # Not known.
        settings |= _run_settings(identity, training["steps"])
        upgraded["training"] = {"data": data, **{key: training[key] for key in ("steps", "learner", "history")}}

    # A fine-tuning run's identity had the default architecture, so only the description is to be believed.
    if model["backbone"]["name"] is not None:
        kept = {k: v for k, v in settings.get("backbone", {}).items() if k == "weights" or k.startswith("frozen_")}
        settings["backbone"] = _part(model["backbone"]) | kept
    # Of a user's own backbone only a run stored the class. Otherwise its config, which `choices` names, gives it.
    strides = settings.setdefault("backbone", {}).pop("strides", None) or about["strides"]
    starting_values = {key: settings["model"].get("head", {}).get(key) for key in ("output_std", "object_prior")}
    head = _part(model["head"]) | starting_values
    if "priors" in head:
        head["priors"] = {"_target_": "PriorBox", **head["priors"]}
        settings["model"].setdefault("loss", {})["iou_aware"] = None
    preprocessing = model["preprocessing"]
    settings["model"] |= {"size": preprocessing["size"], "resize": preprocessing["resize"], "strides": strides}
    settings["model"] |= {"window": None, "tile": None, "neck": {"channels": None, "strides": None}}
    settings["model"] |= {"head": head, "postprocessing": {"_target_": "Postprocessing", **model["postprocessing"]}}

    data = about.get("data_settings", {})
    if "holdout" in data:
        settings["data"] = {"_target_": "Custom", **data, "val": None, "split_rule": 1}
    elif data and about["data"] in _FORMAT_1_DATA:
        settings["data"] = {"_target_": _FORMAT_1_DATA[about["data"]], **data}
    return upgraded | {
        "settings": settings,
        "model": {"classes": model["classes"], "mean": preprocessing["mean"], "std": preprocessing["std"]},
        "weights": checkpoint["weights"],
        "about": {key: about[key] for key in ("step", "chosen_by") if key in about},
    }


def _run_settings(identity: dict[str, Any], steps: int) -> dict[str, Any]:
    # Keys that came later are given the values under which the run was trained.
    later: dict[str, Any] = dict.fromkeys(["loader.mosaic", "loader.mixup", "trainer.epochs"])
    later["trainer.steps"] = steps
    if identity["model.loss._target_"] == "MultiBoxLoss":
        later |= {"model.loss.priors_per_box": None, "model.loss.localization_weight": 1.0}
    settings = Settings().with_values(later | identity)
    return rename_parts(settings, lambda name: name if name in packaged_parts() else OWN + name).to_dict()


def _part(description: dict[str, Any]) -> dict[str, Any]:
    return {**description["arguments"], "_target_": _FORMAT_1_CLASSES[description["name"]]}
