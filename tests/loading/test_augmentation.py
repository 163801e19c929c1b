import colorsys
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from detector.errors import DetectorError
from detector.images import read_reduced
from detector.loading.augment.colors import DarknetColor, SSDColor
from detector.loading.batches import TrainingBatches
from detector.loading.loader import load
from detector.loading.sampler import image_at
from detector.settings.parts import build
from detector.structures import Targets
from tests.datasets.exports import custom
from tests.helpers import plain_iou, settings_of, write

ROTATE = "augment.transforms=[{_target_:albumentations.RandomRotate90},{_target_:albumentations.VerticalFlip}]"


def augmentation_of(*overrides):
    return build(settings_of(*overrides)["augment"], without=["resize"])


def ssd_window(**changes):
    return replace(augmentation_of("augment=ssd").window, **changes)


@pytest.mark.parametrize("scale", [1, 8], ids=["small", "decoded-reduced"])
@pytest.mark.parametrize(
    "overrides", [["augment=ssd"], ["augment=classic"], ["augment=darknet"], ["augment=crop", ROTATE]], ids=str
)
def test_boxes_still_frame_their_objects(overrides, scale, tmp_path):
    boxes = np.array([[20, 15, 80, 70], [110, 60, 190, 140]]) * scale
    picture = np.zeros((150 * scale, 201 * scale, 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        picture[y1:y2, x1:x2, channel] = 255
    Image.fromarray(picture).save(tmp_path / "a.jpg", quality=100, subsampling=0)
    augment, out, checked = augmentation_of(*overrides, "augment.colors=[]"), np.empty((160, 160, 3), np.uint8), 0
    read = partial(read_reduced, tmp_path / "a.jpg", 1)
    for seed in range(60):
        size = np.array(picture.shape[1::-1])
        moved, rows = augment(read, size, boxes.astype(float), np.random.default_rng(seed), out)
        assert ((moved >= 0) & (moved <= 1)).all()
        for box, channel in zip(moved * 160, rows, strict=True):
            if min(box[2:] - box[:2]) > 2:
                ys, xs = np.nonzero((out[..., channel] > 127) & (out[..., 2] < 60))
                assert [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] == pytest.approx(box, abs=1.01)
                checked += 1
    assert checked > 50


@pytest.mark.parametrize("least", [0.1, 0.3, 0.5, 0.7])
def test_ssd_crops_meet_their_conditions(least):
    window, size = ssd_window(zoom_out_probability=0, min_ious=[least]), np.array([500, 375])
    boxes, crops = np.array([[100.0, 80, 330, 300], [400, 300, 440, 360]]), 0
    for seed in range(200):
        crop, keep = window(size, boxes, np.random.default_rng(seed))
        if crop.tolist() != [0, 0, 500, 375]:  # What is left when 50 tries fail.
            crops += 1
            sides = crop[2:] - crop[:2]
            assert max(plain_iou(crop, box) for box in boxes) >= least
            assert (sides >= 0.3 * size).all()
            assert 0.5 <= sides[0] / sides[1] <= 2
            assert keep.tolist() == [
                crop[0] < (x1 + x2) / 2 < crop[2] and crop[1] < (y1 + y2) / 2 < crop[3] for x1, y1, x2, y2 in boxes
            ]
    assert crops > 50


def test_half_of_ssds_samples_zoom_out_up_to_four_times():
    window, size = ssd_window(min_ious=[None]), np.array([100, 50])
    crops = np.array([window(size, np.zeros((0, 4)), np.random.default_rng(seed)).box for seed in range(1000)])
    zooms = (crops[:, 2] - crops[:, 0]) / 100
    assert (zooms > 1).mean() == pytest.approx(0.5, abs=0.05)
    assert zooms[zooms > 1].mean() == pytest.approx(2.5, abs=0.1)
    assert (crops[:, :2] <= 0).all()
    assert (crops[:, 2:] >= size).all()


@pytest.mark.parametrize(
    "transform", [SSDColor(32, 0.5, 0.5, 18, each_p=1), DarknetColor(0.1, 1.5, 1.5)], ids=["ssd", "darknet"]
)
def test_colours_change_as_the_standard_library_would_change_them(transform):
    picture = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    for seed in range(10):
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
        found, change = transform(image=picture)["image"], transform.params
        if isinstance(transform, SSDColor):
            levels = ((picture + change["brightness"]).clip(0, 255) * (1 + change["contrast"])).clip(0, 255)
            saturation, value = 1 + change["saturation"], 1
        else:
            levels, saturation, value = picture.astype(float), change["saturation"], change["exposure"]
        expected = [
            colorsys.hsv_to_rgb((h + change["hue"] / 360) % 1, min(s * saturation, 1), min(v * value, 255))
            for h, s, v in (colorsys.rgb_to_hsv(*pixel) for pixel in levels.reshape(-1, 3))
        ]
        assert abs(found.reshape(-1, 3) - expected).max() < 10  # OpenCV's hues are whole steps of two degrees.


@pytest.fixture
def batches(shapes_folder):
    (index,) = custom(shapes_folder).load("train")
    return lambda **more: TrainingBatches(index, augmentation_of(ROTATE), size=32, batch_size=6, steps=8, **more)


def test_samples_do_not_depend_on_workers_ranks_or_accumulation(batches):
    alone = list(load(batches(), range(8), workers=0))
    torch.testing.assert_close(list(load(batches(), range(8), workers=2)), alone)
    shared = [part.images for rank in range(2) for part in batches(rank=rank, ranks=2, accumulation=2)[5]]
    assert torch.equal(torch.cat(shared), alone[5][0].images)
    assert not torch.equal(batches(seed=1)[5][0].images, alone[5][0].images)


def test_each_epoch_shows_every_image_once_in_a_new_way(batches):
    first, second = ([image_at(24 * epoch + n, 24, seed=0) for n in range(24)] for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(24))
    assert first != second
    assert len({image.numpy().tobytes() for image in batches().batch(range(48), 32).images}) == 48


def test_a_workers_error_keeps_its_message(batches, tmp_path):
    broken = batches()
    broken.index.__dict__["paths"] = np.array([str(write(tmp_path / "broken.jpg", b"\xff\xd8 no more"))] * 24)
    with pytest.raises(DetectorError) as error:
        next(load(broken, range(2), workers=1))
    assert str(error.value).startswith(f"20 images in a row cannot be read, the last being {tmp_path}/broken.jpg: ")


def test_padding_drops_no_box():
    targets = Targets.from_lists([np.ones((300, 4)), np.zeros((0, 4))], [np.ones(300), np.zeros(0)])
    assert targets.boxes.shape == (2, 320, 4)
    assert targets.mask.sum(dim=1).tolist() == [300, 0]


def test_input_sizes_follow_each_recipe():
    classic, darknet = (
        build(settings_of("model=yolov2", f"recipe={r}")["loader"]["multi_scale"]) for r in ("classic", "paper")
    )
    sizes = np.array([classic.size_at(step, 16_000, seed=0) for step in range(0, 16_000, 20)])
    assert set(sizes[:75]) == {416}
    assert set(sizes[376:]) == set(range(320, 577, 32))
    assert (sizes[::2] == sizes[1::2]).all()
    assert {darknet.size_at(step, 2000, seed=0) for step in range(0, 2000, 10)} == set(range(320, 609, 32))
