"""Which split trains, chooses and scores, and what is said of images that a model has seen."""

import shutil
from pathlib import Path

import pytest
import torch

import detector
from detector.evaluation.thresholds import choose_thresholds
from detector.training.scoring import Scoring
from tests.cli.test_nothing_lost import SMALL
from tests.helpers import cli, write
from tests.training.stored_data import write_squares

TRAINING = *SMALL, "data.root=set", "trainer.steps=3", "trainer.eval_every=1", "output_dir=run"


@pytest.fixture(autouse=True)
def _data(_own_folder):
    write_squares(Path("set"))


@pytest.fixture
def scored(monkeypatch):
    """Each split that is scored, with its detections. The second evaluation is made the best."""
    calls, score = [], Scoring.score

    def recorded(scoring, model, runner, final):
        found, metrics = score(scoring, model, runner, final)
        calls.append((runner.index, found))
        return found, metrics | {"coco_ap": float(len(calls) == 2)}

    monkeypatch.setattr(Scoring, "score", recorded)
    return calls


def test_val_chooses_and_test_is_scored_once(scored):
    run = detector.train(*TRAINING)
    assert [split.name for split, _ in scored] == ["val", "val", "val", "test"]
    assert "Training on train: 6 images" in Path("run/train.log").read_text()
    best = torch.load("run/best.pt")["about"]
    assert (best["step"], best["chosen_by"]["split"], best["chosen_by"]["metric"]) == (2, "val", "coco_ap")
    assert (run.metrics["split"], run.metrics["images"], run.metrics["threshold_chosen_on"]) == ("test", 3, "val")
    assert run.metrics.items() >= choose_thresholds(*scored[2], 0.9).items()


def test_with_no_val_the_best_checkpoint_is_the_last(scored):
    shutil.rmtree("set/val")
    run = detector.train(*TRAINING)
    best, last = torch.load("run/best.pt"), torch.load("run/last.pt")
    assert (best["about"]["chosen_by"], run.metrics["split"], run.metrics["threshold_chosen_on"]) == (
        None,
        "test",
        "test",
    )
    torch.testing.assert_close(best["weights"], last["weights"], atol=0, rtol=0)


def test_the_problems_of_the_data_are_kept_in_the_log():
    for suffix in (".png", ".txt"):
        shutil.copy(f"set/train/0{suffix}", f"set/test/copy{suffix}")
    write(Path("set/train/lost.txt"), "0 0.5 0.5 0.2 0.2\n").rename("set/train/lost.txt.bak")
    detector.train(*TRAINING)
    log = Path("run/train.log").read_text()
    assert "copy.png" in log and "lost.txt.bak" in log


def test_eval_names_images_that_were_trained_on_under_any_name():
    detector.train(*TRAINING)
    assert "images_trained_on" not in detector.evaluate("checkpoint=run/best.pt").metrics
    for suffix in (".png", ".txt"):
        Path(f"set/train/0{suffix}").rename(f"set/test/renamed{suffix}")
    assert "trained on 1 of these 4 images, such as" in cli("eval", "checkpoint=run/best.pt")

    # A model that is fine-tuned from this one has seen that image too.
    tuned = detector.train("checkpoint=run/best.pt", "data=custom", "data.root=set", "trainer.steps=1")
    assert detector.evaluate(f"checkpoint={tuned.checkpoint}").metrics["images_trained_on"] == 1
    assert tuned.metrics["images_trained_on"] == 1


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16)])
def test_evaluation_follows_the_precision_setting(precision, dtype):
    seen = set()

    def record(module, _, output):
        if isinstance(module, torch.nn.Conv2d) and torch.is_inference_mode_enabled():
            seen.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record):
        detector.train(*TRAINING, "trainer.steps=1", f"trainer.precision={precision}")
        assert seen == {dtype}
        seen.clear()
        detector.evaluate("checkpoint=run/last.pt", f"trainer.precision={precision}")
        assert seen == {dtype}
