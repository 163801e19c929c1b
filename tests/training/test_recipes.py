import time

import pytest

from detector.settings.parts import build
from detector.training import profiling
from tests.helpers import model_of, settings_of

VOC_IMAGES = 16_551


def schedule_of(*overrides):
    config = settings_of(*overrides)
    settings = build(config["trainer"])
    return settings.batch_size, build(config["recipe"]).schedule_for(
        VOC_IMAGES, settings.batch_size, settings.steps, settings.epochs, settings.lr
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("model=ssd300", (32, 1e-3, 120_000, [80_000, 100_000], 500)),
        ("model=ssd300 data=coco", (32, 1e-3, 400_000, [280_000, 360_000], 500)),
        ("model=yolov2 recipe=classic", (16, 1e-4, 165_510, [62_066, 93_099], 0)),
        ("model=yolov2", (64, 1e-3, 80_200, [40_000, 60_000], 1000)),
        ("model=yolov2 data=coco", (64, 1e-3, 500_200, [400_000, 450_000], 1000)),
        ("trainer.batch_size=64", (64, 2e-3, 60_000, [40_000, 50_000], 500)),
        ("trainer.steps=1200 trainer.batch_size=8", (8, 2.5e-4, 1200, [800, 1000], 120)),
        ("trainer.epochs=32 trainer.lr=0.5", (32, 0.5, 16_551, [11_034, 13_792], 500)),
    ],
)
def test_recipes_are_the_published_ones_and_follow_the_batch_and_the_length(overrides, expected):
    batch_size, schedule = schedule_of(*overrides.split())
    assert (batch_size, schedule.peak_lr, schedule.steps, schedule.milestones, schedule.warmup_steps) == expected


def test_rates_over_a_run():
    _, darknet = schedule_of("model=yolov2", "recipe=paper")
    rates = [darknet.lr_at(step) for step in (499, 999, 39_999, 40_000, 60_000)]
    assert rates == pytest.approx([1e-3 / 16, 1e-3, 1e-3, 1e-4, 1e-5])
    _, cosine = schedule_of("data=custom", "recipe.lr=1.0", "trainer.steps=200", "trainer.batch_size=32")
    assert [cosine.lr_at(step) for step in (9, 20, 110)] == pytest.approx([1, 2, 1])


@pytest.mark.parametrize(("recipe", "spared"), [("paper", True), ("classic", False)])
def test_only_convolution_weights_decay_except_in_classic(recipe, spared):
    overrides = "model=yolov2", "backbone=tiny", "model.head.channels=8", f"recipe={recipe}"
    optimizer = build(settings_of(*overrides)["recipe"]).build_optimizer(model_of(*overrides))
    decays = {(p.ndim, group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]}
    assert decays == {(4, 5e-4), (1, 0 if spared else 5e-4)}


@pytest.mark.parametrize(
    ("loading", "cpus", "advice"),
    [(0.01, 8, None), (1, 8, "Raise trainer.workers from 2 to 7"), (1, 3, "--cpus-per-gpu with train.sbatch")],
)
def test_a_starved_gpu_is_reported_once(loading, cpus, advice, monkeypatch):
    clock, warnings = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(profiling.log, "warning", lambda message, *values: warnings.append(message % values))

    def batches():
        for number in range(400):
            clock[0] += loading
            yield number

    for expected, number in enumerate(profiling.watch_loader(batches(), workers=2, cpus=cpus)):
        assert number == expected
        clock[0] += 1
    assert [advice in warning and "50%" in warning for warning in warnings] == ([True] if advice else [])
