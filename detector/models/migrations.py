"""Checkpoints of earlier formats, brought up to the present one as they are read."""

from typing import Any

from detector.settings.parts import OWN, Settings, packaged_parts, rename_parts, unflatten

_FORMAT_1_CLASSES = {
    "vgg16": "VGG16",
    "darknet19": "Darknet19",
    "tiny": "TinyNet",
    "timm": "TimmBackbone",
    "ssd": "SSDHead",
    "yolov2": "YoloHead",
}
_FORMAT_1_DATA = {"voc": "VOC", "voc07": "VOC", "coco": "COCO", "shapes": "Shapes"}


def from_format_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept its settings in three places: the model's description, `about`, and a run's `identity`."""
    model, about, training = checkpoint["model"], checkpoint["about"], checkpoint.get("training")
    settings: Settings = {"choices": {group: about.get(group) for group in ("model", "backbone", "data")}, "model": {}}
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
    strides = settings.setdefault("backbone", {"_target_": f"{OWN}backbone"}).pop("strides", None) or about["strides"]
    starting_values = {key: settings["model"].get("head", {}).get(key) for key in ("output_std", "object_prior")}
    head = _part(model["head"]) | starting_values
    if "priors" in head:
        head["priors"] = {"_target_": "PriorBox", **head["priors"]}
    preprocessing = model["preprocessing"]
    settings["model"] |= {"size": preprocessing["size"], "resize": preprocessing["resize"], "strides": strides}
    settings["model"] |= {"head": head, "postprocessing": {"_target_": "Postprocessing", **model["postprocessing"]}}

    data = about.get("data_settings", {})
    if "holdout" in data:
        settings["data"] = {"_target_": "Custom", **data, "val": None, "split_rule": 1}
    elif data and about["data"] in _FORMAT_1_DATA:
        settings["data"] = {"_target_": _FORMAT_1_DATA[about["data"]], **data}
    return upgraded | {
        "format_version": 2,
        "settings": settings,
        "model": {"classes": model["classes"], "mean": preprocessing["mean"], "std": preprocessing["std"]},
        "weights": checkpoint["weights"],
        "about": {key: about[key] for key in ("step", "chosen_by") if key in about},
    }


def _run_settings(identity: dict[str, Any], steps: int) -> Settings:
    # Keys that came later are given the values under which the run was trained.
    later: Settings = {"loader.mosaic": None, "loader.mixup": None, "trainer.steps": steps, "trainer.epochs": None}
    if identity["model.loss._target_"] == "MultiBoxLoss":
        later |= {"model.loss.priors_per_box": None, "model.loss.localization_weight": 1.0}
    return rename_parts(unflatten(later | identity), lambda name: name if name in packaged_parts() else OWN + name)


def _part(description: dict[str, Any]) -> Settings:
    return {**description["arguments"], "_target_": _FORMAT_1_CLASSES[description["name"]]}
