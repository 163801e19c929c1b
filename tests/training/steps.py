"""A tiny training step of either detector, and batches for it."""

from dataclasses import replace

import numpy as np
import torch

from detector.models.building import build_loss
from detector.settings.parts import build
from detector.structures import Batch
from detector.training.step import TrainingStep
from tests.helpers import model_of, random_images, settings_of, targets_of

MODELS = ["ssd300", "yolov2"]
SGD = replace(build(settings_of()["recipe"]), lr=0.01)


def batch_of(images, counts=(3, 1, 9, 0, 0)):
    rng = np.random.default_rng(0)
    pixels, objects = rng.integers(0, 256, (len(counts), 64, 64, 3), np.uint8), random_images(rng, counts)
    return Batch(torch.from_numpy(pixels[images]), targets_of(objects[images]))


def step_of(name, recipe=SGD, frozen_statistics=False, device="cpu", **options):
    overrides = "experiment=demo", f"model={name}", "model.size=64", "model.head.output_std=0.02"
    model = model_of(*overrides).place(torch.device(device)).train(not frozen_statistics)
    return TrainingStep(
        model, build_loss(settings_of(*overrides)["model"]["loss"]), recipe.build_optimizer(model), 5, **options
    )
