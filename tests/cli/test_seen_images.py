"""What a model has seen decides what it is scored on, and whether its run may go on."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import detector
from tests.cli.test_nothing_lost import SMALL
from tests.datasets.test_near_copies import landscape
from tests.helpers import cli, mistake, write

TRAINING = *SMALL, "data.root=set", "trainer.steps=1", "evaluation.report=false", "output_dir=run"
SCORING = "checkpoint=run/last.pt", "evaluation.report=false"


def add(folder, seeds, size=(96, 72), prefix=""):
    for seed in seeds:
        write(Path(folder, f"{prefix}{seed}.txt"), "0 0.5 0.5 0.5 0.5\n")
        landscape(seed).resize(size).save(f"{folder}/{prefix}{seed}.png")


def found_in(seeds):
    """A file with the right box for each of these images."""
    entries = [{"image_id": str(n), "category_id": 1, "bbox": [24, 18, 48, 36], "score": 1} for n in seeds]
    return f"detections={write(Path('found.json'), json.dumps(entries))}", "data=custom", "data.root=set"


def scored_names(result):
    return {entry["image_id"] for entry in json.loads((result.folder / "results.json").read_text())}


def test_near_copies_are_named_and_the_score_is_given_without_them():
    add("set/train", range(4))
    add("set/val", [10, 11])
    add("set/val", [2], size=(80, 60), prefix="copy")
    run = detector.train(*TRAINING)
    assert run.metrics["near_copies"] == {
        str(Path("set/val/copy2.png").absolute()): str(Path("set/train/2.png").absolute())
    }
    assert "Without them: mAP50" in Path("run/train.log").read_text()
    again = detector.evaluate(*SCORING).metrics
    assert (again["near_copies"], again["without_near_copies"]) == (
        run.metrics["near_copies"],
        run.metrics["without_near_copies"],
    )

    result = detector.evaluate(*found_in([10, 11]))
    assert result.metrics["voc_map"] == pytest.approx(2 / 3)
    assert (result.metrics["without_near_copies"]["images"], result.metrics["without_near_copies"]["voc_map"]) == (2, 1)
    assert "the scores without them" in (result.folder / "report.html").read_text()


def test_a_folder_with_no_splits_is_scored_on_all_that_the_model_has_not_seen():
    add("set", range(10))
    run = detector.train(*TRAINING)
    own = detector.evaluate(*SCORING)
    assert own.metrics == {key: value for key, value in run.metrics.items() if key != "step"}

    add("fresh", range(20, 26))
    assert detector.evaluate(*SCORING, "data=custom", "data.root=fresh").metrics["images"] == 6
    trained = sorted({*range(10)} - scored_names(run))
    add("fresh", trained[:1])
    add("fresh", trained[1:3], size=(80, 60))
    assert scored_names(detector.evaluate(*SCORING, "data=custom", "data.root=fresh")) == {*range(20, 26)}
    add("seen", trained)
    assert "trained on all 8 of these images" in mistake("eval", *SCORING, "data=custom", "data.root=seen")


def test_a_fine_tuned_run_keeps_a_hold_out_that_its_source_has_seen():
    add("set", range(10))
    first = detector.train(*TRAINING, "data.holdout_seed=1", "output_dir=first")
    run = detector.train(
        f"checkpoint={first.checkpoint}",
        "data=custom",
        *TRAINING[len(SMALL) :],
        "trainer.batch_size=2",
        "trainer.workers=0",
    )
    assert run.metrics["images_trained_on"] > 0
    assert scored_names(detector.evaluate(*SCORING)) == scored_names(run)
    assert "is finished" in cli("train", "output_dir=run")


def test_two_rounds_are_compared_on_the_images_that_neither_was_trained_on():
    add("set", range(6))
    first = detector.train(*TRAINING, "data.holdout=0.5", "output_dir=first")
    add("more", range(12))
    second = detector.train(*TRAINING, "data.root=more", "data.holdout=0.5", "data.holdout_seed=1")
    expected = scored_names(second) - ({*range(6)} - scored_names(first))
    assert expected < scored_names(second)

    def compared(*arguments):
        printed = cli("eval", "checkpoint=first/last.pt,run/last.pt", SCORING[1], "output_dir=both", *arguments)
        return printed, [{e["image_id"] for e in json.loads(Path(f"both/{n}/results.json").read_text())} for n in "01"]

    printed, names = compared()
    assert names == [expected] * 2 and f"the same {len(expected)} images, which none was trained on" in printed
    printed, names = compared("data.eval=all")
    assert names == [{*range(12)}] * 2 and "is not fair" in printed
    assert "cannot be compared" in cli("eval", "-m", "checkpoint=first/last.pt,run/last.pt", SCORING[1])

    add("seen", [min(scored_names(second) - expected), max({*range(6, 12)} - expected)])
    message = mistake("eval", "checkpoint=first/last.pt,run/last.pt", "data=custom", "data.root=seen")
    assert "one or another was trained on each" in message


def test_detections_are_scored_on_the_whole_folder_unless_they_are_the_hold_outs():
    add("set", range(10))
    for seeds, expected in [(range(10), ("all", 10, 1)), (range(5), ("all", 10, 0.5))]:
        metrics = detector.evaluate(*found_in(seeds), "evaluation.report=false").metrics
        assert (metrics["split"], metrics["images"], metrics["voc_map"]) == expected
    metrics = detector.evaluate(*found_in(scored_names(detector.train(*TRAINING))), "evaluation.report=false").metrics
    assert (metrics["split"], metrics["images"], metrics["voc_map"]) == ("hold-out", 2, 1)


@pytest.mark.parametrize("unknown", [["held_out"], ["held_out", "trained_on"]], ids=str)
def test_a_stored_run_keeps_a_hold_out_that_would_now_be_chosen_otherwise(unknown, monkeypatch):
    add("set", range(5))
    add("set", range(5), size=(80, 60), prefix="20")
    with monkeypatch.context() as earlier:
        earlier.setattr("detector.datasets.discovery.holdout.links_within", lambda _: torch.zeros(0, 2).long().numpy())
        held = scored_names(detector.train(*TRAINING))
    assert len({name % 10 for name in held}) == 2  # Today a copy would go with its original.
    checkpoint = torch.load("run/last.pt")
    del checkpoint["training"]["contents"]
    torch.save(
        checkpoint | {"about": {k: v for k, v in checkpoint["about"].items() if k not in unknown}}, "run/last.pt"
    )
    assert scored_names(detector.evaluate(*SCORING)) == held
    assert scored_names(detector.train(*TRAINING, "trainer.steps=2")) == held


def test_a_run_whose_images_have_changed_neither_resumes_nor_gives_its_score():
    for split, seeds in {"train": range(4), "val": [10, 11], "test": [20, 21]}.items():
        add(f"set/{split}", seeds)
    detector.train(*TRAINING)
    for name in ("train/0.png", "val/10.png", "test/21.png"):
        original = (path := Path("set", name)).read_bytes()
        Image.new("L", (96, 72)).save(path)
        assert f"other contents in 1 of its images, such as {path.absolute()}" in mistake("train", *TRAINING)
        path.write_bytes(original)

    # Damage past the header is put up with, and can be undone. The folder may move.
    original = (path := Path("set/train/0.png")).read_bytes()
    path.write_bytes(original[:100] + bytes(500) + original[600:])
    assert "Done" in cli("train", *TRAINING, "trainer.steps=2")
    path.write_bytes(original)
    shutil.move("set", "moved")
    assert "is finished" in cli("train", "output_dir=run", "data.root=moved")
