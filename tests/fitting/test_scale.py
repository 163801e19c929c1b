"""Scans, large photographs, crops, and objects that are larger than a window."""

import logging
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import onnxruntime
import pytest

import detector
from detector.boxes import iou
from detector.fitting.geometry import Objects, choose_shrinks
from detector.images import read_image, read_reduced
from detector.preprocessing import Preprocessing
from detector.settings.parts import build
from detector.training.train import training_batches
from tests.datasets.exports import voc_xml
from tests.fitting.scenes import TINY, write_scenes
from tests.fitting.test_choices import fitted
from tests.helpers import cli, mistake, settings_of, write

SMALL = "fitting.usual_size=96", "model.neck.channels=32", "evaluation.report=false", "evaluation.coco=false"
TRAINING = *TINY, *SMALL, "trainer.steps=200", "recipe.lr=5e-3"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("scale")
    data = write_scenes(root / "tiles", size=(160, 160), shape=(24, 24), count=5, images=(24, 16))
    return detector.train(*TRAINING, data, f"output_dir={root / 'run'}")


@pytest.fixture(scope="module")
def tiles(run):
    (index,) = build(run.settings["data"]).load("eval")
    return [(read_image(path), index.boxes[index.rows(n)]) for n, path in enumerate(index.paths)]


def scan_of(tiles, side):
    chosen = [tiles[n % len(tiles)] for n in range(side**2)]
    image = np.vstack([np.hstack([pixels for pixels, _ in chosen[row * side :][:side]]) for row in range(side)])
    return image, np.vstack([boxes + 160 * np.array([n % side, n // side] * 2) for n, (_, boxes) in enumerate(chosen)])


def recall_and_precision(boxes, truth):
    hits = iou(boxes[:, None], truth) > 0.5
    return hits.any(axis=0).mean(), hits.any(axis=1).mean()


@pytest.mark.parametrize("side", [2, 11])
def test_a_scan_keeps_the_learnt_resolution_and_gets_more_detections(run, tiles, side, caplog):
    image, truth = scan_of(tiles, side)
    with caplog.at_level(logging.INFO):
        found = detector.load(run.checkpoint, threshold=0.4)(image)
    assert min(recall_and_precision(found.boxes, truth)) > 0.9
    assert "model.scale=pixels" in caplog.text or side == 2  # At half their size, it may find them all as well.


@pytest.mark.parametrize("times", [3, 20])
def test_a_large_photograph_of_the_usual_scene_is_shrunk(run, tiles, times):
    predictor = detector.load(run.checkpoint, threshold=0.4)
    for pixels, truth in tiles[:3]:
        found = predictor(cv2.resize(pixels, None, fx=times, fy=times))
        assert recall_and_precision(found.boxes / times, truth) == recall_and_precision(predictor(pixels).boxes, truth)


@pytest.mark.slow
def test_eval_tries_both_and_one_key_forces_either_in_exports_too(run, tiles, tmp_path):
    image, truth = scan_of(tiles, 5)
    write(tmp_path / "set/val/scan.xml", voc_xml([("block", box) for box in truth.astype(int).tolist()], (800, 800)))
    cv2.imwrite(str(tmp_path / "set/val/scan.png"), image[..., ::-1])
    scoring = (
        f"checkpoint={run.checkpoint}",
        f"data.root={tmp_path / 'set'}",
        "data.eval=all",
        "evaluation.report=false",
    )
    scores = {
        key: detector.evaluate(*scoring, f"model.scale={key}").metrics["voc_map"] for key in ("auto", "image", "pixels")
    }
    assert scores["auto"] == scores["pixels"] > scores["image"] + 0.2

    forced = "model.scale=pixels", "model.postprocessing.score_threshold=0.4"
    cli("export", f"checkpoint={run.checkpoint}", *forced, f"output_dir={tmp_path}")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    predictor = detector.load(run.checkpoint, threshold=0.4, precision="fp32", scale="pixels")
    for pixels in (scan_of(tiles, 8)[0][:1203, :1279], image[:70, :150]):
        boxes, _, _, (count,) = session.run(None, {"images": pixels[None]})
        expected = predictor(pixels).boxes
        assert count == len(expected) > 0
        assert abs(boxes[0, :count, None] - expected).max(axis=2).min(axis=0).max() < 0.05


def test_each_image_of_a_batch_gets_its_own_scale(run, tiles):
    images = [scan_of(tiles, 5)[0], tiles[0][0], cv2.resize(tiles[1][0], None, fx=5, fy=5)]
    together, apart = (detector.load(run.checkpoint, batch_size=n, precision="fp32")(images) for n in (3, 1))
    assert [found.scale for found in together] == ["pixels", "image", "image"]
    for first, second in zip(together, apart, strict=True):
        np.testing.assert_allclose(first.scores, second.scores, atol=1e-4)


def test_a_model_that_knows_no_zoom_asks_for_one(quick):
    assert "model.zoom=FACTOR" in mistake("train", *quick, "model.scale=pixels")


def test_scenes_mixed_with_crops_are_trained_at_one_zoom(tmp_path):
    write_scenes(tmp_path / "set/scenes", size=(1280, 960), shape=(30, 30), count=20, images=(4, 1))
    write_scenes(tmp_path / "set/crops", size=(160, 160), shape=(30, 30), count=2, images=(12, 1))
    settings, index = fitted(f"data.root={tmp_path / 'set'}", "loader.mosaic=null", "trainer.batch_size=40")
    images, targets, _ = training_batches(settings, index, 1)[0][0]
    longest = ((targets.boxes[..., 2:] - targets.boxes[..., :2])[targets.mask].numpy() * images.shape[2:0:-1]).max(
        axis=1
    )
    assert settings.model.sized_by == "pixels"
    assert 14 < np.quantile(longest, 0.1) < np.quantile(longest, 0.99) < 55

    write_scenes(tmp_path / "photos/large", size=(1280, 960), shape=(240, 240), count=2, images=(4, 1))
    write_scenes(tmp_path / "photos/small", size=(160, 120), shape=(30, 30), count=2, images=(12, 1))
    assert fitted(f"data.root={tmp_path / 'photos'}")[0].model.sized_by == "image"


def write_boards(root):
    """Parts of 24 pixels on a board of about 300."""
    rng = np.random.default_rng(0)
    for number in range(24):
        image, side = np.full((384, 448, 3), 30, np.uint8), rng.integers(260, 330)
        left, top = rng.integers(0, np.array([448, 384]) - side).tolist()
        image[top : top + side, left : left + side] = 40, 130, 40
        objects = [("board", (left, top, left + int(side), top + int(side)))]
        for cell in rng.choice(25, 8, replace=False).tolist():
            x, y = left + 10 + cell % 5 * 50, top + 10 + cell // 5 * 50
            image[y : y + 24, x : x + 24] = 240
            objects.append(("part", (x, y, x + 24, y + 24)))
        name = root / ("train" if number < 18 else "val") / str(number)
        write(name.with_suffix(".xml"), voc_xml(objects, (448, 384)))
        cv2.imwrite(str(name.with_suffix(".jpg")), image)
    return f"data.root={root}"


@pytest.mark.slow
@pytest.mark.parametrize("model", [["model=ssd300"], ["model=yolov2", "model.head.channels=32"]], ids=str)
def test_a_class_larger_than_the_window_is_learnt_and_exported(model, tmp_path):
    run = detector.train(*TRAINING, write_boards(tmp_path / "set"), *model)
    assert run.settings["model"]["size"] == [448, 384] and max(run.settings["model"]["window"]) < 200
    assert min(figures["voc_ap"] for figures in run.metrics["per_class"].values()) > 0.8

    cli("export", f"checkpoint={run.checkpoint}", "model.postprocessing.score_threshold=0.3", f"output_dir={tmp_path}")
    assert "format=onnx" in mistake("export", f"checkpoint={run.checkpoint}", "format=darknet")
    image = read_image(tmp_path / "set/val/20.jpg")
    _, scores, _, (count,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": image[None]})
    expected = detector.load(run.checkpoint, threshold=0.3, precision="fp32")(image)
    assert "board" in expected.names
    np.testing.assert_allclose(scores[0, :count], expected.scores, atol=1e-4)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_thin_lines_survive_shrinking_in_prediction_as_in_training(suffix, tmp_path):
    image = np.zeros((1500, 4000, 3), np.uint8)
    for left in range(50, 4000, 99):
        image[:, left : left + 4] = 255
    cv2.imwrite(path := str(tmp_path / f"lines{suffix}"), image)
    predicted = Preprocessing((320, 120), "stretch").prepare(read_image(path))
    augmentation = replace(
        build(settings_of()["augment"], without=["resize"]), window=None, colors=[], flip_probability=0
    )
    trained = np.empty_like(predicted)
    read = partial(read_reduced, path, 1)
    augmentation(read, np.array([4000, 1500]), np.zeros((0, 4)), np.random.default_rng(0), trained)
    assert abs(predicted.astype(int) - trained).max() <= 4
    brightest = predicted[60, :, 0].reshape(-1, 8).max(axis=1)  # Of each line's hundred pixels.
    assert len(brightest) == 40 and brightest.min() > 20


@pytest.mark.parametrize(("large", "expected"), [(4, []), (10, [2])])
def test_many_oversized_objects_get_a_shrunk_look_though_no_class_is_mostly_so(large, expected):
    shapes = np.array([[30, 30]] * (100 - large) + [[150, 60]] * large)
    assert choose_shrinks(Objects(shapes, np.zeros(100, int), np.arange(100)), (100, 100)) == expected
