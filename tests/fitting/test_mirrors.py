"""Mirror classes, by their names and by their pixels."""

import cv2
import numpy as np
import pytest

from detector.fitting import mirrors
from detector.fitting.mirrors import mirror_classes
from tests.fitting.scenes import ARROW
from tests.helpers import index_of

PAIRS = """left hand/right hand, turn_l/turn_r, TurnLeft/TurnRight, lefthand/righthand, turnleft/turnright,
LEye/REye, eyeL/eyeR, LEYE/REYE, lwrist/rwrist, l2/r2, LEFTTURN/right turn, left_to_right/right_to_left, LH/RH,
left1/right1, upleft/upright, northwest/northeast, anticlockwise/clockwise, rotate ccw/rotate cw, 左手/右手"""
NO_PAIRS = """light/right, lock/rock, leftover/right, leftover/rover, Lamp/Ramp, LOAD/ROAD, cleft/bright, Left/left,
left hand/right foot, left1/right2, copyleft/copyright, bell/berr, west/beast"""


def pairs(text):
    return [tuple(pair.strip().split("/")) for pair in text.split(",")]


@pytest.mark.parametrize("pair", pairs(PAIRS))
def test_by_name(pair):
    assert mirror_classes(index_of([[]], ["light", *pair])) == pair
    assert mirror_classes(index_of([[]], ["light", pair[0], "right of way"])) is None


@pytest.mark.parametrize("pair", pairs(NO_PAIRS))
def test_similar_names_are_no_pair(pair):
    assert mirror_classes(index_of([[]], [*pair])) is None


@pytest.mark.parametrize("has_arrows", [False, True])
@pytest.mark.parametrize(("cells", "noise"), [(4, 10), (16, 30), (1, 30)], ids=["blobs", "textures", "noise"])
def test_among_500_classes_only_real_mirror_images_are_a_pair(cells, noise, has_arrows, monkeypatch):
    rng = np.random.default_rng(0)
    looks = np.stack([cv2.resize(look, (16, 16)) for look in rng.uniform(0, 255, (500, cells, cells))])
    if has_arrows:
        looks[7] = cv2.fillPoly(np.zeros((16, 16)), [(ARROW * 15).astype(int)], [255])
        looks[300] = looks[7, :, ::-1]
    classes = [f"c{n:03}" for n in range(500)]
    index = index_of([[(name, (0, 0, 16, 16)) for name in classes for _ in range(5)]], classes)
    pixels = (looks[index.labels] + rng.normal(0, noise, (2500, 16, 16))).astype(np.float32)[..., None]
    monkeypatch.setattr(mirrors, "_thumbnails", lambda index: (np.arange(2500), pixels))
    assert mirror_classes(index) == (("c007", "c300") if has_arrows else None)
