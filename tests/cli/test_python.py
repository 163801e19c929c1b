"""`detector.train` and `detector.evaluate`."""

import json
import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import yaml

import detector
from detector.training.trainer import Trainer


def test_calls_in_one_process_do_not_affect_each_other(quick):
    handlers, on_interrupt = [*logging.getLogger("detector").handlers], signal.getsignal(signal.SIGINT)
    first = detector.train(*quick, "trainer.steps=3")
    detector.train(*quick, "model=yolov2", "trainer.steps=1", "trainer.deterministic=true")
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(detector.train, *quick, "trainer.steps=3").result()

    assert first.folder != again.folder
    torch.testing.assert_close(*(torch.load(run.checkpoint)["weights"] for run in (first, again)), atol=0, rtol=0)
    assert first.metrics == json.loads((first.folder / "metrics.json").read_text())
    assert (first.folder / "train.log").read_text().count("Training on") == 1
    assert (logging.getLogger("detector").handlers, signal.getsignal(signal.SIGINT)) == (handlers, on_interrupt)

    scored = detector.evaluate(f"checkpoint={first.checkpoint}")
    assert (scored.metrics | {"step": 3}, scored.checkpoint) == (first.metrics, first.checkpoint)
    assert (scored.folder / "report.html").exists()


def test_the_checkpoint_the_result_and_config_yaml_hold_the_same_settings(quick):
    run = detector.train(*quick, "trainer.steps=1", "model.loss.localization_weight=2", "output_dir=run")
    assert yaml.safe_load((run.folder / "config.yaml").read_text()) == run.settings
    stored = torch.load(run.checkpoint)["settings"]
    assert stored["model"]["loss"] == run.settings["model"]["loss"] | {"_target_": "MultiBoxLoss"}
    assert (stored["model"]["loss"]["localization_weight"], stored["trainer"]["batch_size"]) == (2, 4)


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        ("train", ["model=ssd"], "Did you mean ssd300"),
        ("train", ["--epochs", "5"], "trainer.epochs=5"),
        ("train", ["-m", "seed=1,2"], "one call for each run"),
        ("train", ["experiment=demo trainer.steps=1"], "its own string"),
        ("train", [["experiment=demo"]], "its own string"),
        ("evaluate", [], "checkpoint=FILE"),
        ("evaluate", ["checkpoint=nowhere.pt"], "no file nowhere.pt"),
    ],
)
def test_a_mistake_raises_the_one_error(function, arguments, expected):
    with pytest.raises(detector.DetectorError, match=expected):
        getattr(detector, function)(*arguments)


def test_an_interrupt_saves_and_the_same_call_goes_on(quick, monkeypatch):
    learn = Trainer.learn

    def interrupted(trainer, batch):
        if trainer.step == 1:
            signal.raise_signal(signal.SIGINT)
        learn(trainer, batch)

    monkeypatch.setattr(Trainer, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        detector.train(*quick, "trainer.steps=4", "output_dir=run")
    assert torch.load("run/last.pt")["about"]["step"] == 2
    assert detector.train(*quick, "trainer.steps=4", "output_dir=run").metrics["step"] == 4
