"""Fitted models, from training on windows to tiles and export."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import detector
from detector.models.tiles import lay_tiles
from tests.fitting.scenes import TINY, write_scenes
from tests.helpers import cli, model_of

SHORT = "trainer.steps=200", "model.window=96", "model.neck.channels=32", "recipe.lr=5e-3", "evaluation.report=false"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("wide"), size=(640, 192), shape=(26, 26), count=12)


@pytest.fixture(scope="module", params=[("model=ssd300",), ("model=yolov2", "model.head.channels=32")], ids=str)
def run(request, data, tmp_path_factory):
    return detector.train(*TINY, data, *SHORT, *request.param, f"output_dir={tmp_path_factory.mktemp('run')}")


def pictures(data):
    return [f"{data.partition('=')[2]}/val/val{number}.jpg" for number in range(2)]


def test_what_is_learnt_on_windows_holds_on_whole_images_and_in_tiles(run):
    assert run.metrics["voc_map"] > 0.8
    assert 0 < run.metrics["threshold"] < 1
    for changed in ("model.tile=[256,192]", "model.size=[768,256]"):
        assert (
            detector.evaluate(f"checkpoint={run.checkpoint}", changed).metrics["voc_map"] > run.metrics["voc_map"] - 0.1
        )


@pytest.mark.parametrize("tile", ["null", "[256,192]"])
def test_export_agrees_with_prediction(run, data, tile, tmp_path):
    common = f"checkpoint={run.checkpoint}", f"model.tile={tile}", "model.postprocessing.score_threshold=0.3"
    common += ("model.scale=image",)
    (tmp_path / "in").mkdir()
    for number, size in enumerate([(701, 203), (500, 230), (1403, 407), (2803, 815)]):
        Image.open(pictures(data)[number % 2]).resize(size).save(tmp_path / f"in/{number}.png")
    cli("export", *common, f"output_dir={tmp_path}")
    cli("predict", *common, f"source={tmp_path / 'in'}", "trainer.precision=fp32", f"output_dir={tmp_path}")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for record in json.loads((tmp_path / "detections.json").read_text()):
        boxes, scores, _, (count,) = session.run(None, {"images": np.asarray(Image.open(record["file"]))[None]})
        assert count == len(record["detections"]) > 3
        np.testing.assert_allclose(scores[0, :count], [e["score"] for e in record["detections"]], atol=1e-4)
        for box in np.array([entry["box"] for entry in record["detections"]]):
            assert (box[2:] == box[:2]).any() or abs(boxes[0] - box).max(axis=1).min() < 0.01


def test_int8_keeps_the_score_and_says_so(run, tmp_path):
    printed = cli("export", f"checkpoint={run.checkpoint}", "precision=int8", f"output_dir={tmp_path}")
    scores = json.loads((tmp_path / "int8.json").read_text())
    assert scores["fp32"]["voc_map"] == pytest.approx(run.metrics["voc_map"], abs=0.03)
    assert scores["int8"]["voc_map"] == pytest.approx(scores["fp32"]["voc_map"], abs=0.05)
    assert f"{scores['int8']['voc_map']:.4f} in int8" in printed
    weights = sum(tensor.numel() for tensor in detector.load(run.checkpoint).model.parameters())
    assert (tmp_path / "model.onnx").stat().st_size < 2 * weights


def test_reaching_a_limit_is_reported(run, data):
    for verb, more in {"eval": [], "predict": [f"source={pictures(data)[0]}"]}.items():
        assert "lost to the limit" not in cli(verb, f"checkpoint={run.checkpoint}", *more)
        for limit in ("model.postprocessing.max_per_image=3", "model.postprocessing.max_per_class=2"):
            assert f"lost to the limit {limit}" in cli(verb, f"checkpoint={run.checkpoint}", limit, *more)


def test_fine_tuning_keeps_the_layers_and_fits_the_input(run, tmp_path):
    tall = write_scenes(tmp_path / "tall", size=(400, 1200), shape=(52, 52), count=8, images=(4, 2))
    tuned = detector.train(f"checkpoint={run.checkpoint}", *TINY, tall, "trainer.steps=2", "trainer.lr=1e-6")
    width, height = tuned.settings["model"]["size"]
    assert height == pytest.approx(3 * width, rel=0.15)
    assert tuned.metrics["voc_map"] > 0.7


def test_a_fitted_run_resumes_as_it_began(data, tmp_path):
    arguments = *TINY, data, "model.window=64", "model.size=[320,96]", "trainer.steps=4", "evaluation.report=false"
    whole = detector.train(*arguments)
    assert detector.train(*arguments, f"output_dir={tmp_path / 'cut'}", "trainer.max_minutes=1e-9").stopped_by
    printed = cli("train", *arguments, f"output_dir={tmp_path / 'cut'}")
    assert "Fitted" not in printed and "keeps the settings" not in printed
    first, second = (
        detector.load(folder / "last.pt").model.state_dict() for folder in (whole.folder, tmp_path / "cut")
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("model", ["model=ssd300", "model=yolov2"])
def test_the_published_networks_take_rectangles(model):
    network = model_of("backbone=tiny", model, "model.size=[640,320]")
    square = model_of("backbone=tiny", model, "model.size=448").prior_sizes()
    boxes, _ = network.head.decode(network(torch.zeros(1, 320, 640, 3)))
    assert boxes.shape[1] > 500
    shapes = [(sizes[:, 0] / sizes[:, 1]).log().abs().max().item() for sizes in (network.prior_sizes(), square)]
    assert shapes[0] == pytest.approx(shapes[1], abs=1e-4)


def test_the_last_map_of_a_widened_ssd_steps_as_its_convolutions_do():
    model = model_of("backbone=tiny")
    model.resize_input([300 + 3 * 64, 300])
    last = model.head.priors_cxcywh[-16::4] * torch.tensor([492, 300] * 2)
    assert last.numpy() == pytest.approx(np.array([(150 + 64 * n, 150, 264, 264) for n in range(4)]), rel=0.01)


def test_each_point_has_a_tile_that_sees_all_around_it():
    rng = np.random.default_rng(0)
    for _ in range(50):
        tile, overlap = rng.integers(200, 400, 2), rng.integers(40, 100, 2)
        size = tile + rng.integers(0, 900, 2)
        tiles = lay_tiles(*(tuple(each.tolist()) for each in (size, tile, overlap)))
        cores, boxes = np.array([each.core for each in tiles]), np.array([each.box for each in tiles])
        assert boxes.min() == 0 and (boxes[:, 2:].max(axis=0) == size).all()
        for point in rng.random((20, 2)) * size:
            owners = boxes[((cores[:, :2] <= point) & (point <= cores[:, 2:])).all(axis=1)]
            around = np.maximum(point - overlap // 2, 0), np.minimum(point + overlap // 2, size)
            assert ((owners[:, :2] <= around[0]) & (around[1] <= owners[:, 2:])).all(axis=1).any()
