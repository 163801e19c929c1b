"""Box voting, thresholds, one class for an object, and model.pt."""

import json

import numpy as np
import pytest
import torch

import detector
from detector.datasets.shapes import draw_scene
from detector.errors import DetectorError
from detector.inference.nms import select_detections
from detector.inference.reporting import Reporting
from detector.models.detector import Postprocessing
from tests.helpers import cli, detections_of, mistake, plain_iou, random_images

CLASSES = ["cat", "dog", "owl"]


def test_a_kept_box_becomes_the_weighted_mean_of_those_that_agree():
    rng = np.random.default_rng(0)
    boxes = torch.tensor([image["boxes"] for image in random_images(rng, [6, 6])]).repeat(1, 10, 1)
    boxes, scores = boxes * (1 + 0.02 * torch.from_numpy(rng.normal(size=boxes.shape)).float()), torch.rand(2, 60, 3)
    plain, voted = (select_detections(boxes, scores, Postprocessing(0.3, 0.45, 20, voters=n)) for n in (None, 40))
    assert plain.scores.tolist() == voted.scores.tolist() and abs(plain.boxes - voted.boxes).max() > 1e-3
    for image, box, score, label, found in zip(*plain, voted.boxes, strict=True):
        voters = sorted(range(60), key=lambda n: -scores[image, n].max())[:40]
        votes = [(boxes[image, n].numpy(), scores[image, n, label].item()) for n in voters]
        votes = [(box, score), *((other, own) for other, own in votes if plain_iou(box, other) > 0.6)]
        expected = sum(other * own**2 for other, own in votes) / sum(own**2 for _, own in votes)
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_object_gets_its_best_class_among_those_that_pass():
    card, rider = (0, 0, 100, 100), (0, 0, 100, 60)
    found = detections_of([(0, 0, 0.9, card), (0, 1, 0.8, (2, 2, 100, 100)), (0, 2, 0.7, rider)])
    assert Reporting((0.5, 0.5, 0.5))(found).labels.tolist() == [0, 2]
    assert Reporting((0.95, 0.5, 0.75))(found).labels.tolist() == [1]
    assert Reporting((0.5, 0.5, 0.5), one_class=False)(found).labels.tolist() == [0, 1, 2]


def test_each_way_to_give_a_threshold():
    points = {"per_class": {"cat": {"threshold": 0.1}, "dog": None, "owl": {"threshold": 0.3}}}
    stored = {"about": {"threshold": 0.4, "thresholds": {"best_f1": points}}}
    for given, expected in [
        ("stored", [0.4] * 3),
        (0, [0] * 3),
        ({"Dog": 0.7}, [0.4, 0.7, 0.4]),
        ("per_class", [0.1, 0.4, 0.3]),
    ]:
        assert [*Reporting.of(given, True, CLASSES, stored).thresholds] == expected
    bare = {"about": {}, "path": "last.pt"}
    assert Reporting.of("stored", True, CLASSES, bare).thresholds == (0.25,) * 3
    for given, cause in [
        (25, "from 0 to 1"),
        ("best", "per_class"),
        ({"cow": 0.1}, "no class"),
        ("per_class", "model.pt"),
    ]:
        with pytest.raises(DetectorError, match=cause):
            Reporting.of(given, True, CLASSES, bare)


def test_a_finished_run_leaves_one_file_to_hand_over(demo_runs):
    run = demo_runs("ssd300")
    metrics, image = json.loads((run / "metrics.json").read_text()), draw_scene(np.random.default_rng(0), 160)[0]
    assert (run / "model.pt").stat().st_size < (run / "last.pt").stat().st_size / 2
    stored, stated = detector.load(run / "model.pt"), detector.load(run / "last.pt", threshold=metrics["threshold"])
    assert stored(image).boxes.tolist() == stated(image).boxes.tolist() != []
    assert stored.model.postprocessing.score_threshold == metrics["threshold"]
    printed = cli("info", f"checkpoint={run / 'model.pt'}")
    for figure in (f"{metrics['threshold']:.3f}", f"{metrics['voc07_map']:.4f}", "of shapes", *stored.classes):
        assert figure in printed
    assert "stores no scores" in cli("info", f"checkpoint={run / 'last.pt'}")
    assert "checkpoint=FILE" in mistake("info")
