"""Images of over 8 bits are scaled by one range, from training to prediction."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

import detector
from tests.fitting.scenes import TINY, write_scenes
from tests.helpers import cli


@pytest.mark.parametrize("fit", ["fit=true", "fit=false"])
def test_a_value_is_equally_bright_everywhere_whatever_else_its_frame_holds(fit, tmp_path):
    data = write_scenes(tmp_path / "set", size=(128, 128), shape=(30, 30), images=(4, 2))
    for path in (tmp_path / "set").rglob("*.jpg"):
        cv2.imwrite(
            str(path.with_suffix(".png")), 7400 + 2 * cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(np.uint16)
        )
        path.unlink()
    short = (
        "model.size=128",
        "trainer.steps=1",
        "trainer.batch_size=2",
        "evaluation.report=false",
        "trainer.precision=fp32",
    )
    run = detector.train(*TINY, data, *short, fit, "model.postprocessing.score_threshold=0")
    low, high = run.settings["model"]["pixel_range"]
    assert 7300 < low < 7550 and 7750 < high < 8000

    predictor, path = detector.load(run.checkpoint, threshold=0, precision="fp32"), tmp_path / "set/val/val0.png"
    frame = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    damaged = frame.copy()
    damaged[0, 0], damaged[-9:] = 0, 30_000  # A dead pixel, and something very hot.
    expected = ((frame - low) * 256 / (high - low)).clip(0, 255)
    assert abs(predictor.read(damaged)[1:-9, :, 0] - expected[1:-9]).max() <= 1
    assert predictor(frame)[:0].draw(damaged).mean() == pytest.approx(predictor.read(damaged).mean(), abs=1)

    cli("predict", f"checkpoint={run.checkpoint}", f"source={path}", "threshold=0", short[-1], "output_dir=found")
    predicted = json.loads(Path("found/detections.json").read_text())[0]["detections"][0]["score"]
    in_training = json.loads((run.folder / "results.json").read_text())
    assert predicted == pytest.approx(predictor(frame).scores[0], abs=1e-6)
    assert predicted == pytest.approx(max(e["score"] for e in in_training if e["image_id"] == "val0"), abs=1e-6)
