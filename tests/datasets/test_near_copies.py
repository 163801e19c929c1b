"""Copies and frames are found and kept on one side, and images that are only of one kind are not."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from detector.datasets import near_copies
from detector.datasets.near_copies import components, links_within, originals
from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import DOG, VOC, encoded, make


def landscape(seed, size=(96, 72)):
    """Blotches of three sizes."""
    rng = np.random.default_rng(seed)
    layers = [rng.normal(0, 30, (size[1] // side, size[0] // side)) for side in (24, 12, 6)]
    levels = 110 + sum(cv2.resize(layer, size, interpolation=cv2.INTER_CUBIC) for layer in layers)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def head_scan(seed):
    """The same bright ring each time, around a faint texture of its own."""
    radius = np.hypot(*np.mgrid[-1.2:1.2:96j, -1.4:1.4:96j])
    texture = cv2.resize(np.random.default_rng(seed).normal(110, 12, (16, 16)), (96, 96), interpolation=cv2.INTER_CUBIC)
    return Image.fromarray(np.select([radius < 0.9, radius < 1], [texture, 220]).astype(np.uint8))


def fixed_camera(camera, number):
    rng = np.random.default_rng([camera, number])
    levels, (y, x) = np.array(landscape(camera)) + rng.normal(0, 4, (72, 96)), rng.integers(0, 56, 2)
    levels[y : y + 16, x : x + 16] = 255
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def small(images):
    return np.array([image.resize((48, 48), Image.Resampling.BILINEAR) for image in images])


def groups_of(images):
    return components(len(images), links_within(small(images)))


CHANGES = {
    "resized": lambda image: image.resize((60, 60)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "cropped": lambda image: ImageOps.crop(image, 4),
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
}


@pytest.mark.parametrize("draw", [landscape, head_scan])
@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_is_traced_to_its_original_and_a_stranger_to_none(draw, change):
    altered = [CHANGES[change](draw(seed)) for seed in (3, 7, 11, 100, 101)]
    assert originals(small(altered), small(map(draw, range(20)))).tolist() == [3, 7, 11, -1, -1]


def test_images_of_one_kind_stay_apart():
    assert len({*groups_of([*map(head_scan, range(60))])}) == 60


def test_a_shape_in_another_place_on_a_plain_ground_is_another_image():
    levels = np.zeros((9, 96, 96), np.uint8)
    for number, (y, x) in enumerate(np.ndindex(3, 3)):
        levels[number, 12 + 22 * y : 36 + 22 * y, 12 + 22 * x : 36 + 22 * x] = 255
    assert len({*groups_of([*map(Image.fromarray, levels)])}) == 9


def test_shuffled_frames_are_grouped_by_camera_across_many_blocks(monkeypatch):
    monkeypatch.setattr(near_copies, "BLOCK", 32)
    cameras = np.random.default_rng(0).permutation(200) % 20
    groups = groups_of([fixed_camera(camera, number) for number, camera in enumerate(cameras)])
    assert ((groups[:, None] == groups) == (cameras[:, None] == cameras)).all()


def test_the_comparisons_do_not_grow_with_the_square_of_the_number(monkeypatch):
    pairs, compare = [], near_copies.are_alike
    monkeypatch.setattr(near_copies, "are_alike", lambda *args: pairs.append(len(args[0])) or compare(*args))
    groups_of([*map(head_scan, range(100))])
    assert 100 < sum(pairs) < 6 * 100


def test_a_slow_zoom_is_one_group():
    views = [landscape(0, (384, 288)).resize((96, 72), box=(4 * n, 3 * n, 384 - 4 * n, 288 - 3 * n)) for n in range(20)]
    assert len({*groups_of([views[n] for n in np.random.default_rng(0).permutation(20)])}) == 1


def held_out(root, images, has_objects=lambda _: True):
    """`images` maps numbers, which become names, to images."""
    files = {f"{n}.jpg": encoded(image) for n, image in images.items()}
    make(root, files | {f"{n}.xml": voc_xml(DOG if has_objects(n) else []) for n in images})
    return sorted(int(image.id) for image in custom(root).read(["eval"]).roles["eval"].images)


@pytest.mark.parametrize("shuffled", [False, True])
def test_one_long_pan_is_held_out_at_one_end(shuffled, tmp_path):
    wide, names = (
        landscape(0, (240, 72)),
        (np.random.default_rng(0).permutation if shuffled else np.arange)(60).tolist(),
    )
    held = held_out(tmp_path, {name: wide.crop((2 * n, 0, 2 * n + 96, 72)) for n, name in enumerate(names)})
    frames = [*map(names.index, held)]
    assert len(frames) == 12
    assert max(frames) <= 12 or min(frames) >= 47


@pytest.mark.parametrize("draw", [landscape, lambda number: fixed_camera(0, number)], ids=["scenes", "one camera"])
def test_the_hold_out_gets_its_share_of_the_few_images_with_objects(draw, tmp_path):
    held = held_out(tmp_path, {n: draw(n) for n in range(200)}, has_objects=lambda n: 70 <= n < 80)
    assert (len(held), sum(70 <= n < 80 for n in held)) == (40, 2)


def test_check_names_a_near_copy_in_another_split(check):
    found = check(VOC | {"train/t2.jpg": encoded(landscape(0)), "val/v1.jpg": encoded(ImageOps.mirror(landscape(0)))})
    assert "val/v1.jpg: the image is a near copy of one in another split: train/t2.jpg, in train" in found.warnings
