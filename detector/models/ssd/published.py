"""ssd.pytorch's weight files."""

from pathlib import Path

import torch
from torch import Tensor

from detector.errors import DetectorError
from detector.models.backbones.vgg import VGG16
from detector.models.layers import RescalableConv
from detector.models.ssd.head import SSDHead

PRIORS_IN_FIRST_MAP = 4


def count_classes(state: dict[str, Tensor], path: Path) -> int:
    if "conf.0.bias" not in state or "vgg.0.weight" not in state:
        raise DetectorError(f"{path} is not a whole ssd.pytorch detector. A backbone's file goes in backbone.weights.")
    return len(state["conf.0.bias"]) // PRIORS_IN_FIRST_MAP - 1


def load_backbone(backbone: VGG16, state: dict[str, Tensor]) -> None:
    backbone.load_caffe_layers({key.removeprefix("vgg."): value for key, value in state.items()})


def load_head(head: SSDHead, state: dict[str, Tensor]) -> None:
    head.l2_norm.load_state_dict({"weight": state["L2Norm.weight"]})
    extras = [layer for layer in head.extras.modules() if isinstance(layer, RescalableConv)]
    for index, extra in enumerate(extras):
        extra.load_state_dict({kind: state[f"extras.{index}.{kind}"] for kind in ("weight", "bias")})
    # ssd.pytorch predicts offsets and classes with two convolutions. Our one holds both, prior by prior.
    for level, conv in enumerate(head.predictors):
        by_prior = (len(head.prior_box.shapes(level)), -1)
        conv.load_state_dict(
            {
                kind: torch.cat(
                    [state[f"{part}.{level}.{kind}"].unflatten(0, by_prior) for part in ("loc", "conf")], 1
                ).flatten(0, 1)
                for kind in ("weight", "bias")
            }
        )
