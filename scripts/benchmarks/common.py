"""What every stage shares: its inputs, the clock, and the check that both sides agree."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from detector.datasets.index import DatasetIndex
from detector.models.building import build_model
from detector.models.detector import Detector
from detector.runtime.devices import choose_device
from detector.runtime.ranks import current_process
from detector.settings.parts import build
from detector.settings.resolving import training_settings
from detector.settings.value import Settings
from detector.structures import Batch, Targets
from detector.training.train import training_batches

BATCHES = 4  # Different ones, since the most crowded image of a batch sets its padding.


class Result(NamedTuple):
    ours: float
    peer: float
    unit: str
    details: dict[str, Any]


@dataclass
class Bench:
    data: Path
    device: str
    seconds: float
    batch_size: int | None
    classes: int
    boxes: int | None
    megapixels: float | None
    overrides: list[str]

    def __post_init__(self) -> None:
        self.place = choose_device(self.device)
        self.on_gpu = self.place.type == "cuda"
        self.cpus = current_process().cpus
        self.batch = self.batch_size or 32
        self.network_batch = self.batch_size or (32 if self.on_gpu else 4)
        torch.backends.cudnn.benchmark = True
        torch.set_num_threads(self.cpus)
        cv2.setNumThreads(self.cpus)

    def hardware(self) -> str:
        gpu = f"{torch.cuda.get_device_name(self.place)}, " if self.on_gpu else ""
        return f"{gpu}{self.cpus} CPU cores, torch {torch.__version__}"

    def config(self, *overrides: str) -> Settings:
        base = (
            "data=voc07",
            f"data.root={self.data}",
            f"trainer.device={self.place}",
            f"trainer.batch_size={self.batch}",
        )
        return training_settings(*base, *overrides, *self.overrides)

    def model(self, *overrides: str) -> Detector:
        torch.manual_seed(0)
        classes = [str(number) for number in range(self.classes)]
        return build_model(self.config(*overrides), classes).place(self.place)

    @cached_property
    def train_split(self) -> DatasetIndex:
        return build(self.config()["data"]).load("train")[0]

    @cached_property
    def test_split(self) -> DatasetIndex:
        return build(self.config()["data"]).load("eval")[0]

    def targets(self, *overrides: str) -> list[Targets]:
        """A few batches of augmented boxes, on the device."""
        batches = training_batches(self.config(*overrides, "model.size=64"), self.train_split, steps=BATCHES)
        found = [batches[step][0] for step in range(BATCHES)]
        if self.boxes:
            rng = np.random.default_rng(0)
            sides = rng.uniform(0.03, 0.3, (BATCHES, self.batch, self.boxes, 2))
            corners = rng.random(sides.shape) * (1 - sides)
            boxes, labels = np.concatenate([corners, corners + sides], -1), rng.integers(self.classes, size=self.boxes)
            found = [Batch(found[0].images, Targets.from_lists(batch, [labels] * len(batch))) for batch in boxes]
        return [batch.to(self.place).targets for batch in found]

    def rates(self, items: int, **work: Callable[[], object]) -> dict[str, float]:
        """Items a second for each side, by its median call. They take turns, so that other load hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in work}
        for call in work.values():
            call()
        while any(sum(own) < self.seconds for own in times.values()):
            for name, call in work.items():
                if sum(times[name]) < self.seconds:
                    start = self.now()
                    call()
                    times[name].append(self.now() - start)
        return {name: items / statistics.median(own) for name, own in times.items()}

    def throughput(self, steps: Iterator[object], items: int, warm_up: int) -> float:
        """Items a second over a stream of steps, with no waiting for the device between them."""
        for _ in range(warm_up):
            next(steps)
        start, count = self.now(), 0
        # At least as many as the warm-up, which is what workers can have made ahead.
        while time.perf_counter() - start < self.seconds or count < 2 * warm_up:
            next(steps)
            count += 1
        return count * items / (self.now() - start)

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize(self.place)
        return time.perf_counter()


def first_images(index: DatasetIndex, count: int) -> DatasetIndex:
    count = min(count, len(index))
    parts: dict[str, Any] = {
        name: getattr(index, name)[:count] for name in ("ids", "coco_ids", "paths", "image_sizes", "orientations")
    }
    parts |= {
        name: getattr(index, name)[: index.starts[count]] for name in ("boxes", "labels", "difficult", "crowd", "areas")
    }
    return replace(index, starts=index.starts[: count + 1], **parts)


def require_same(what: str, ours: float, peer: float, tolerance: float = 0) -> None:
    if not abs(ours - peer) <= tolerance * abs(peer):
        raise SystemExit(f"The two sides do not do the same work: {what} is {ours} for ours and {peer} for the peer.")
