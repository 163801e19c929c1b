"""The share of backgrounds in the order of images."""

import numpy as np
import pytest

from detector.loading.sampler import ImageOrder, image_at

IMAGES = np.arange(400)


def test_backgrounds_take_turns_in_a_limited_share():
    with_objects = IMAGES[::20]
    order = ImageOrder(IMAGES, with_objects, 0.3, seed=0)
    epochs = np.reshape([order.at(position) for position in range(48 * 28)], (48, 28))  # 20 and 8 backgrounds each.
    assert all(sorted(epoch[epoch % 20 == 0]) == [*with_objects] for epoch in epochs)
    assert {*epochs.ravel()} == {*IMAGES}
    assert (epochs.reshape(-1, 8) % 20 == 0).any(axis=1).all()
    assert ImageOrder(IMAGES, with_objects, 0.3, seed=0).at(1000) == epochs.ravel()[1000]
    rng = np.random.default_rng(0)
    assert np.mean([order.draw(rng) % 20 == 0 for _ in range(1000)]) == pytest.approx(20 / 28, abs=0.05)


@pytest.mark.parametrize(("with_objects", "limit"), [(IMAGES[:290], 0.3), (IMAGES[:20], None)])
def test_under_the_limit_the_order_is_a_plain_shuffle(with_objects, limit):
    order = ImageOrder(IMAGES, with_objects, limit, seed=3)
    assert all(order.at(position) == image_at(position, 400, 3) for position in range(900))
    assert order.draw(np.random.default_rng(0)) == np.random.default_rng(0).integers(400)
