import numpy as np
import pytest

from detector.drawing import class_color, draw_boxes

GROUND = np.full((400, 600, 3), 30, np.uint8)


def draw(boxes, labels, classes=("person", "bicycle")):
    return draw_boxes(GROUND, np.array(boxes, float), np.array(labels), classes, np.full(len(boxes), 0.5))


@pytest.mark.parametrize("count", [5, 60, 600])
def test_small_objects_stay_visible_at_any_density(count):
    cells = np.random.default_rng(0).permutation(40 * 24)[:count]
    corners = np.stack([cells % 40, cells // 40], axis=1) * 15 + 3
    drawn = draw(np.hstack([corners, corners + 8]), np.arange(count) % 2)
    visible = [(drawn[y + 1 : y + 8, x + 1 : x + 8] == 30).mean() for x, y in corners]
    assert min(visible) > 0.6
    assert all(tuple(drawn[y + 4, x - 1]) != (30, 30, 30) for x, y in corners)


def test_a_lone_box_has_its_caption_above_it_and_no_legend():
    drawn = draw([(100, 100, 200, 200)], [0])
    assert tuple(drawn[150, 99]) == class_color(0)
    assert (drawn[86:96, 100:150] != 30).mean() > 0.9
    assert (drawn[210:] == 30).all()


def test_a_class_with_no_room_for_a_caption_is_named_in_a_legend():
    crowd = [(x, y, x + 8, y + 8) for x in range(200, 400, 10) for y in range(100, 200, 10)]
    drawn = draw([(300, 150, 308, 158), *crowd], [1] + [0] * len(crowd))
    red, green, blue = drawn[-2, 1].astype(int)
    assert blue > green > red  # The colour of class 1.
