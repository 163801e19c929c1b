"""The priors and losses as a user calls them from Python."""

import inspect
import json

import pytest
import torch
import yaml
from torch import nn

from detector.errors import DetectorError
from detector.models.ssd.loss import MultiBoxLoss
from detector.models.ssd.output import SSDOutput
from detector.models.ssd.priors import PriorBox, decode
from detector.models.yolov2.head import YoloOutput
from detector.models.yolov2.loss import YoloLoss
from detector.models.yolov2.target import build_target
from detector.settings.checking import check
from detector.settings.keys import ModelKeys
from detector.structures import Targets
from tests.helpers import REPOSITORY, plain_iou, settings_of

SSD, YOLO = (
    yaml.safe_load((REPOSITORY / f"configs/model/published/{name}.yaml").read_text())["model"]
    for name in ("ssd300", "yolov2")
)
BOX = [0.2, 0.3, 0.7, 0.6]
TARGETS = Targets.from_lists([[BOX]], [[1]])


@pytest.mark.parametrize(
    ("part", "settings"),
    [
        (PriorBox, SSD["head"]["priors"]),
        (MultiBoxLoss, SSD["loss"]),
        (YoloLoss, YOLO["loss"]),
        (build_target, YOLO["loss"]),
    ],
)
def test_defaults_equal_the_models_yaml(part, settings):
    parameters = inspect.signature(part).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    defaults.pop("assigner", None)
    assert json.loads(json.dumps(defaults)) == {name: settings[name] for name in defaults}


@pytest.mark.parametrize(
    ("model", "override", "requirement"),
    [
        ("ssd300", "head.object_prior=0", "above 0"),
        ("yolov2", "head.object_prior=1", "below 1"),
        ("ssd300", "head.extras=[[8,8,3,0,1]]", "above 0"),
        ("ssd300", "head.priors.variances=[0.1,0]", "above 0"),
        ("ssd300", "loss.iou_threshold=50", "1 or less"),
        ("ssd300", "loss.localization_weight=-1", "0 or more"),
        ("yolov2", "head.anchors=[]", "at least 1"),
        ("yolov2", "head.passthrough_channels=6", "multiple of 4"),
        ("yolov2", "loss.preset=darkent", "'darknet' or 'classic'"),
    ],
)
def test_a_value_out_of_range_is_refused_by_its_key(model, override, requirement):
    with pytest.raises(DetectorError, match=f"model.{override.partition('=')[0]}.* must be .*{requirement}"):
        check(settings_of(f"model={model}", f"model.{override}")["model"], ModelKeys, prefix="model.")


def fit(shape, total_of):
    outputs = nn.Parameter(torch.zeros(shape))
    optimizer = torch.optim.Adam([outputs], 0.05)
    for _ in range(120):
        optimizer.zero_grad()
        total_of(outputs).backward()
        optimizer.step()
    return outputs.detach()


def test_a_plain_loop_teaches_ssd_a_box():
    priors, loss = PriorBox().generate([4, 2, 1, 1, 1, 1]), MultiBoxLoss()
    outputs = fit((1, len(priors), 7), lambda raw: loss(SSDOutput(raw[..., :4], raw[..., 4:], priors), TARGETS).total)
    best = outputs[0, :, 4:].softmax(dim=1)[:, 2].argmax()
    assert plain_iou(decode(outputs[0, :, :4], priors)[best].tolist(), BOX) > 0.95


def test_a_plain_loop_teaches_yolov2_a_box():
    anchors, loss = torch.tensor([[1.0, 1.0], [2.0, 1.0]]), YoloLoss()
    outputs = fit((1, 3 * 4 * 2, 7), lambda raw: loss(YoloOutput(raw, anchors, (3, 4)), TARGETS).total)
    output, best = YoloOutput(outputs, anchors, (3, 4)), outputs[0, :, 4].argmax()
    assert outputs[0, best, 5:].argmax() == 1
    assert plain_iou((output.boxes_in_cells() / output.image_in_cells())[0, best].tolist(), BOX) > 0.95
