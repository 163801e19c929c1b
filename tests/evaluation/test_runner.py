"""The one evaluation loop, over each back end."""

import pickle
from contextlib import closing

import numpy as np
import onnx
import pytest
import torch

from detector.evaluation.runner import SplitRunner
from detector.inference.backends import TorchBackend
from detector.inference.exported import OnnxBackend
from detector.inference.runtimes import in_onnxruntime
from tests.datasets.exports import custom
from tests.helpers import model_of, write, write_picture

SIZES = [(64, 48), (30, 50), (21, 20)]
# It finds one box, whose four numbers are the shape of its input, and pads that with a second.
SHAPE_AS_A_BOX = """
<ir_version: 10, opset_import: ["" : 18]>
graph (uint8[B, H, W, 3] images) => (float[1, 2, 4] boxes, float[1, 2] scores, int64[1, 2] labels, int64[1] counts)
<int64[3] two_boxes = {1, 2, 4}> {
    shape = Shape (images)
    box = Cast <to = 1> (shape)
    boxes = Expand (box, two_boxes)
    scores = Constant <value = float[1, 2] {0.5, 0}> ()
    labels = Constant <value = int64[1, 2] {7, 0}> ()
    counts = Constant <value = int64[1] {1}> ()
}
"""


@pytest.fixture
def index(tmp_path):
    for number, size in enumerate(SIZES):
        write_picture(tmp_path / f"set/images/{number}.png", size)
        write(tmp_path / f"set/labels/{number}.txt", "0 0.5 0.5 0.4 0.4")
    return custom(tmp_path / "set", train="all", eval="all", classes=["a"]).load("eval")[0]


def test_an_exported_graph_gets_each_image_whole_and_loses_its_padding(index):
    backend = OnnxBackend(in_onnxruntime(onnx.parser.parse_model(SHAPE_AS_A_BOX).SerializeToString()))
    with closing(SplitRunner(backend, index, workers=0)) as runner:
        found = runner.detect()
    assert found.boxes.tolist() == [[1, height, width, 3] for width, height in SIZES]
    assert (found.images.tolist(), found.scores.tolist(), found.labels.tolist()) == ([0, 1, 2], [0.5] * 3, [7] * 3)
    assert len(pickle.dumps(backend.prepare)) < 1000


def test_each_pass_uses_the_present_weights_and_leaves_the_model_training(index):
    model = model_of("experiment=demo", "model.size=64", "model.postprocessing.score_threshold=0", classes=1).train()
    backend = TorchBackend(model, batch_size=2, precision="fp32")
    with closing(SplitRunner(backend, index, workers=0)) as runner:
        before = runner.detect()
        for weight in model.parameters():
            weight.grad = torch.full_like(weight, 0.01)
        torch.optim.SGD(model.parameters(), lr=1, fused=True).step()
        after = runner.detect()
    assert model.training
    with torch.no_grad():
        _, scores = model.head.decode(model.eval()(next(iter(runner.loader))[0]))
    assert after.scores[0] == pytest.approx(scores[0].max().item(), abs=1e-5)
    assert not np.isclose(after.scores[0], before.scores[0], atol=1e-4)
    assert len(pickle.dumps(backend.prepare)) < 1000


def test_an_unreadable_image_leaves_the_rest_of_its_batch_as_it_was(index, tmp_path):
    model = model_of("experiment=demo", "model.size=64", "model.postprocessing.score_threshold=0", classes=1)
    with closing(SplitRunner(TorchBackend(model, batch_size=3), index, workers=0, skip_unreadable=True)) as runner:
        before = runner.detect()
        write(tmp_path / "set/images/1.png", b"spoilt")
        after = runner.detect()
    assert set(before.images) == {0, 1, 2}
    np.testing.assert_equal(after, before.select(before.images != 1))
