"""A fitted model's exported graphs: in each runtime, back in our own verbs, and as TensorRT's parser wants them."""

import json
import sys

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import detector
from detector.inference import runtimes
from detector.inference.exported import OnnxBackend
from detector.inference.predictor import Predictor
from detector.inference.reporting import Reporting
from tests.helpers import cli, mistake, write

pytestmark = pytest.mark.slow
THRESHOLD = 0.3
KINDS = {"whole": [], "no-nms": ["nms=false"], "bare": ["bare=true"], "bare-int8": ["bare=true", "precision=int8"]}


@pytest.fixture(scope="module")
def run(demo_data, tmp_path_factory):
    fitted = "fit=true", "augment=windows", "model.window=96", "model.neck.channels=32", "trainer.steps=150"
    folder = tmp_path_factory.mktemp("run")
    return detector.train("experiment=demo", f"data.root={demo_data}", *fitted, f"output_dir={folder}")


@pytest.fixture(scope="module")
def exports(run):
    for kind, keys in KINDS.items():
        cli(
            "export", f"checkpoint={run.checkpoint}", f"threshold={THRESHOLD}", *keys, f"output_dir={run.folder / kind}"
        )
    return {kind: run.folder / kind / "model.onnx" for kind in KINDS}


@pytest.fixture(scope="module")
def images(demo_data):
    picture = Image.open(min(demo_data.rglob("*.jpg")))
    return [np.asarray(picture.resize(size)) for size in [(150, 150), (171, 121), (121, 171), (601, 450)]]


def predictor_in(runtime, path):
    return Predictor(OnnxBackend(runtime(path.read_bytes())), reporting=Reporting((THRESHOLD,) * 3))


@pytest.mark.parametrize("runtime", [runtimes.in_onnxruntime, runtimes.in_openvino])
def test_each_runtime_finds_what_torch_does(runtime, run, exports, images, monkeypatch):
    monkeypatch.setattr(runtimes, "CALLS_WORTH_COMPILING", 1)
    reference = detector.load(run.checkpoint, THRESHOLD, precision="fp32", scale="image")
    whole = predictor_in(runtime, exports["whole"])
    cases = [(whole, image, 0.05) for image in [images[0], *images]]  # OpenVINO compiles the first size when it recurs.
    cases += [(predictor_in(runtime, exports[kind]), images[0], 2) for kind in ("no-nms", "bare")]
    for predictor, image, tolerance in cases:
        found, expected = predictor(image), reference(image)
        assert found.names == expected.names != []
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=tolerance)


def test_the_graph_counts_what_predict_reports(run, exports, images):
    session = runtimes.in_onnxruntime(exports["whole"].read_bytes())
    _, scores, labels, (count,) = session.run(images[1][None])
    expected = detector.load(run.checkpoint, THRESHOLD, precision="fp32", scale="image")(images[1])
    assert labels[0, :count].tolist() == expected.labels.tolist()
    assert np.count_nonzero(scores) > count


@pytest.mark.parametrize("kind", ["bare", "bare-int8"])
def test_opencv_runs_the_bare_network(kind, exports, images):
    pixels = cv2.resize(images[0], (128, 128)).transpose(2, 0, 1)[None].astype(np.float32).copy()
    network = cv2.dnn.readNetFromONNX(str(exports[kind]))
    network.setInput(pixels)
    _, scores = network.forward(["boxes", "scores"])
    _, expected = runtimes.in_onnxruntime(exports[kind].read_bytes()).run(pixels)
    assert expected.max() > THRESHOLD
    np.testing.assert_allclose(scores, expected, atol=1e-4 if kind == "bare" else 0.1)


def test_nothing_is_used_that_tensorrts_parser_refuses(exports):
    whole, int8 = (onnx.load(exports[kind]).graph for kind in ("whole", "bare-int8"))
    assert {node.op_type for node in whole.node if "images" in node.input} == {"Cast", "Shape"}
    assert all(each.i for node in whole.node for each in node.attribute if each.name == "sorted")
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in int8.initializer}
    zero_points = [constants[node.input[2]] for node in int8.node if node.op_type.endswith("uantizeLinear")]
    assert zero_points and all(each.dtype == np.int8 and not each.any() for each in zero_points)
    assert [side.dim_value for side in int8.input[0].type.tensor_type.shape.dim] == [1, 3, 128, 128]


def test_our_verbs_take_an_export(run, exports, images, demo_data, tmp_path, monkeypatch):
    checkpoint = f"checkpoint={exports['whole']}"
    scored = detector.evaluate(checkpoint, f"data.root={demo_data}")
    assert scored.metrics["coco_ap"] == pytest.approx(run.metrics["coco_ap"], abs=0.01)
    Image.fromarray(images[1]).save(picture := tmp_path / "a.png")
    assert "OpenVINO" in cli("predict", checkpoint, f"source={picture}", f"output_dir={tmp_path / 'out'}")
    monkeypatch.setitem(sys.modules, "openvino", None)
    (record,) = json.loads((tmp_path / "out/detections.json").read_text())
    assert [entry["class"] for entry in record["detections"]] == detector.load(exports["whole"])(picture).names != []

    assert "model.size cannot change" in mistake("predict", checkpoint, f"source={picture}", "model.size=64")
    assert "is an export" in mistake("export", checkpoint)
    cut = write(tmp_path / "cut.onnx", exports["whole"].read_bytes()[:999])
    assert "cut.onnx cannot be read" in mistake("eval", f"checkpoint={cut}")
    assert str(run.folder.parent).encode() not in exports["whole"].read_bytes()
