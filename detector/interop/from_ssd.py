"""SSD300 as ssd.pytorch and torchvision save it, as a model."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detector.errors import DetectorError
from detector.interop.common import class_names, paper_settings
from detector.models.backbones.vgg import VGG16
from detector.models.building import build_model
from detector.models.detector import Detector
from detector.models.layers import RescalableConv
from detector.models.weights.files import read_state_dict

PRIORS_IN_FIRST_MAP = 4
# torchvision has a logit for each of COCO's category ids, and these ids were never used.
COCO_LOGITS, UNUSED_COCO_IDS = 91, (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def from_ssd_file(path: Path, names: list[str] | None = None) -> Detector:
    state = read_state_dict(path)
    if from_torchvision := "backbone.scale_weight" in state:
        state = {_ssd_pytorch_name(name): tensor for name, tensor in state.items()}
    if "conf.0.bias" not in state or "vgg.0.weight" not in state:
        raise DetectorError(
            f"{path} is not a whole SSD300 of ssd.pytorch or torchvision. A backbone's file goes in backbone.weights."
        )
    logits = range(len(state["conf.0.bias"]) // PRIORS_IN_FIRST_MAP)
    has_coco_ids = from_torchvision and len(logits) == COCO_LOGITS and len(names or ()) != COCO_LOGITS - 1
    background = [0, *UNUSED_COCO_IDS * has_coco_ids]
    classes = class_names(names, len(logits) - len(background), path)

    settings = paper_settings(classes, "model=ssd300", priors_of="coco" if from_torchvision else None)
    if from_torchvision:
        its_ways = {"model.head.background_logits": len(background), "model.postprocessing.clip_first": True}
        settings = settings.with_values(its_ways)
    try:
        backbone = VGG16(settings.model.strides)
        backbone.load_layers({key.removeprefix("vgg."): value for key, value in state.items()})
        model = build_model(settings, classes, backbone=backbone)
        _load_head(model.head, state, background + [logit for logit in logits if logit not in background])
    except (KeyError, RuntimeError, IndexError) as error:
        raise DetectorError(f"{path} is not an SSD300 on VGG-16: {' '.join(str(error).split())[:200]}") from error
    return model


def _ssd_pytorch_name(name: str) -> str:
    """For one of torchvision's tensors. It holds the same layers, in other groups."""
    for pattern, rename in {
        r"backbone\.scale_(weight)": lambda: "L2Norm",
        r"backbone\.features\.(\d+)\.(\w+)": lambda layer: f"vgg.{layer}",
        r"backbone\.extra\.0\.(\d)\.(\w+)": lambda layer: f"vgg.{23 + layer}",  # conv5
        r"backbone\.extra\.0\.7\.(\d)\.(\w+)": lambda layer: f"vgg.{30 + layer}",  # conv6 and conv7
        r"backbone\.extra\.([1-9])\.(\d)\.(\w+)": lambda block, layer: f"extras.{2 * (block - 1) + layer // 2}",
        r"head\.regression_head\.module_list\.(\d)\.(\w+)": lambda level: f"loc.{level}",
        r"head\.classification_head\.module_list\.(\d)\.(\w+)": lambda level: f"conf.{level}",
    }.items():
        if match := re.fullmatch(pattern, name):
            *numbers, kind = match.groups()
            return f"{rename(*map(int, numbers))}.{kind}"  # type: ignore[operator]
    return name


def _load_head(head: Any, state: dict[str, Tensor], logit_order: list[int]) -> None:
    head.l2_norm.load_state_dict({"weight": state["L2Norm.weight"]})
    extras = [layer for layer in head.extras.modules() if isinstance(layer, RescalableConv)]
    for index, extra in enumerate(extras):
        extra.load_state_dict({kind: state[f"extras.{index}.{kind}"] for kind in ("weight", "bias")})
    # They predict offsets and classes with two convolutions. Our one holds both, prior by prior.
    for level, conv in enumerate(head.predictors):
        by_prior, joined = (len(head.prior_box.shapes(level)), -1), {}
        for kind in ("weight", "bias"):
            offsets, logits = (state[f"{part}.{level}.{kind}"].unflatten(0, by_prior) for part in ("loc", "conf"))
            joined[kind] = torch.cat([offsets, logits[:, logit_order]], dim=1).flatten(0, 1)
        conv.load_state_dict(joined)
