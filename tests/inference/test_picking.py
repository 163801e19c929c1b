import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detector
from detector.datasets.near_copies import thumbnail_of
from detector.datasets.shapes import draw_scene
from detector.inference.picking import choose, doubt_by_class
from tests.helpers import cli, mistake, write
from tests.inference.clips import write_clip


def scenes(count):
    rngs = map(np.random.default_rng, range(count))
    return [np.asarray(Image.fromarray(rng.integers(0, 256, (24, 24, 3), np.uint8)).resize((160, 160))) for rng in rngs]


def test_doubt_is_greatest_at_the_threshold():
    found = detector.Prediction(np.zeros((4, 4)), np.array([0.7, 0.7, 0.4, 0.2]), np.array([0, 0, 1, 2]), [*"aabc"])
    assert doubt_by_class(found, np.full(4, 0.4)) == pytest.approx([0.25, 1, 0.25, 0])


def test_the_choice_spreads_over_classes_and_passes_over_copies():
    first, *others = scenes(4)
    thumbnails = np.array([*map(thumbnail_of, [first, first // 10 * 9, *others])])
    doubts = np.array([[9, 0], [9, 0], [4, 0], [0, 1], [0, 0]], float)
    assert choose(doubts, thumbnails, 3) == [0, 3, 2]
    assert choose(doubts, thumbnails, 9) == [0, 3, 2, 4]


def test_only_the_picked_images_are_written_and_none_that_was_trained_on(demo_runs, demo_data):
    checkpoint = f"checkpoint={demo_runs('ssd300') / 'model.pt'}"
    for seed in range(6):
        Image.fromarray(draw_scene(np.random.default_rng(1000 + seed), 150)[0]).save(write(Path(f"new/{seed}.png"), ""))
    write(Path("new/old.jpg"), next(demo_data.rglob("train*.jpg")).read_bytes())
    assert "Picked 3 of 6" in cli("predict", checkpoint, "source=new", "labels=coco", "pick=3", "output_dir=found")
    assert (
        len(json.loads(Path("found/detections.json").read_text()))
        == len([*Path("found/dataset/images").iterdir()])
        == 3
    )
    assert "nothing to pick" in mistake("predict", checkpoint, "source=new/old.jpg", "pick=3")

    write_clip(Path("clip.mkv"), codec="ffv1")
    cli("predict", checkpoint, "source=clip.mkv", "labels=voc", "pick=1", "output_dir=frames")
    (record,) = json.loads(Path("frames/detections.json").read_text())
    assert [path.stem for path in Path("frames/dataset/JPEGImages").iterdir()] == [f"clip-{record['frame']:06d}"]
    assert "Record it first" in mistake("predict", checkpoint, "source=0", "pick=3")
