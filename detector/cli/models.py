"""Models from a config, from a checkpoint, or from a checkpoint as a config changes it."""

import logging
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from detector.cli.building import build, plain
from detector.cli.overrides import choice, typed_overrides
from detector.errors import DetectorError
from detector.models.architectures import rebuild
from detector.models.backbones.base import Backbone
from detector.models.checkpoint import Checkpoint, read_checkpoint, restore_model
from detector.models.detector import Detector
from detector.models.weights.transfer import transfer_weights
from detector.preprocessing import Preprocessing

log = logging.getLogger(__name__)

_NOT_ARGUMENTS = ("weights", "frozen_stages", "frozen_norms")
_STARTING_VALUES = ("output_std", "object_prior")


def build_backbone(config: DictConfig, strides: list[int]) -> Backbone:
    return build(config.backbone, without=_NOT_ARGUMENTS, strides=strides)


def fresh_model(config: DictConfig, classes: list[str], pretrained: bool = True) -> Detector:
    backbone = build_backbone(config, plain(config.model.strides))
    if pretrained and (weights := config.backbone.get("weights")) is not None:
        backbone.load_pretrained(None if weights == "default" else Path(str(weights)).expanduser())
    return assemble(config, backbone, classes)


def assemble(config: DictConfig, backbone: Backbone, classes: list[str]) -> Detector:
    preprocessing = Preprocessing(config.model.size, config.model.resize, backbone.mean, backbone.std)
    return Detector(
        backbone,
        partial(build, config.model.head),
        classes,
        preprocessing,
        build(config.model.postprocessing),
    )


def named_checkpoint(config: DictConfig) -> tuple[Checkpoint, Path]:
    if config.checkpoint is None:
        raise DetectorError("Name a model with checkpoint=FILE.")
    path = Path(str(config.checkpoint)).expanduser()
    return read_checkpoint(path), path


def stored_model(config: DictConfig, checkpoint: Checkpoint, path: Path) -> Detector:
    """The checkpoint's model, with the input size and thresholds that the config sets."""
    _change(
        checkpoint,
        config,
        ["model.size", "model.resize", *_keys_under(config, "model.postprocessing")],
        skip_null=True,
    )
    return restore_model(checkpoint, path, own_backbone(config, checkpoint))


def own_backbone(config: DictConfig, checkpoint: Checkpoint) -> Backbone | None:
    """A backbone is built from the config only if the checkpoint cannot name it."""
    if checkpoint["model"].get("backbone", {}).get("name") is None and "backbone" in typed_overrides():
        return build_backbone(config, checkpoint["about"]["strides"])
    return None


def fine_tuned_model(config: DictConfig, checkpoint: Checkpoint, path: Path, classes: list[str]) -> Detector:
    """The checkpoint's architecture and weights for other classes. Only typed `model.` keys change it."""
    source = restore_model(checkpoint, path, own_backbone(config, checkpoint))
    if "backbone" in typed_overrides() and checkpoint["about"].get("backbone") not in (
        None,
        choice("backbone"),
    ):
        raise DetectorError(f"{path} has backbone={checkpoint['about']['backbone']}. Leave backbone= out to keep it.")
    # Resizing always follows the new run's augmentation.
    _change(checkpoint, config, ["model.resize", *(key for key in typed_overrides() if key.startswith("model."))])
    description = checkpoint["model"] | {"classes": classes}
    description["head"]["arguments"] |= {key: config.model.head.get(key) for key in _STARTING_VALUES}
    model = rebuild(description, own_backbone(config, checkpoint))
    log.info("Starting from %s", path)
    transfer_weights(source, model)
    return model


def _keys_under(config: DictConfig, key: str) -> list[str]:
    return [f"{key}.{name}" for name in OmegaConf.select(config, key) or []]


def _change(checkpoint: Checkpoint, config: DictConfig, keys: list[str], skip_null: bool = False) -> None:
    """Copies `model.` settings into the checkpoint's description of its model."""
    homes = {"size": ["preprocessing", "size"], "resize": ["preprocessing", "resize"]}
    homes |= {"head": ["head", "arguments"], "postprocessing": ["postprocessing"]}
    for key in keys:
        _, part, *rest = key.split(".")
        value = plain(OmegaConf.select(config, key))
        if part in homes and not (skip_null and value is None):
            *parents, name = homes[part] + rest
            node = checkpoint["model"]
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
