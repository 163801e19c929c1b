"""The loader, and training from files to optimizer step."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, islice
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import peers
from benchmarks.common import Bench, Result, first_images, require_same
from detector.boxes import area
from detector.datasets.index import DatasetIndex
from detector.loading.loader import default_workers, load
from detector.models.building import build_loss
from detector.runtime.devices import autocast, choose_precision
from detector.settings.command import Command
from detector.settings.parts import build
from detector.settings.value import Settings
from detector.training.plan import Plan
from detector.training.train import training_batches
from detector.training.trainer import Trainer

CHECKED_SAMPLES = 640
ENLARGED_PICTURES = 32


def loader(bench: Bench) -> Result:
    workers = bench.cpus if bench.cpus > 1 else 0
    warm_up, index = 2 * workers + 1, bench.train_split

    def ours(split: DatasetIndex) -> Any:
        return closing(load(training_batches(bench.config(), split, peers.ENDLESS), range(peers.ENDLESS), workers))

    def peer(split: DatasetIndex, on_tensors: bool) -> Iterator[Any]:
        return peers.torchvision_loader(peers.TorchvisionSamples(split, on_tensors), bench.batch, workers, pin=False)

    # The two draw different random numbers, so only their statistics can agree.
    checked = max(CHECKED_SAMPLES // bench.batch, 1)
    with ours(index) as batches:
        our_boxes = torch.cat([batch.targets.boxes[batch.targets.mask] for (batch,) in islice(batches, checked)])
    torch.manual_seed(0)
    peer_boxes = torch.cat([own["boxes"] / 300 for _, targets in islice(peer(index, True), checked) for own in targets])
    require_same("the number of boxes", len(our_boxes), len(peer_boxes), tolerance=0.2)
    our_side, peer_side = (area(boxes).sqrt().mean().item() for boxes in (our_boxes, peer_boxes))
    require_same("a box's mean side", our_side, peer_side, tolerance=0.2)

    with tempfile.TemporaryDirectory() as folder:
        index = _enlarged(index, bench.megapixels, folder) if bench.megapixels else index
        with ours(index) as batches:
            rate = bench.throughput(batches, bench.batch, warm_up)
        rates = {
            name: bench.throughput(peer(index, name == "tensors"), bench.batch, warm_up) for name in ("tensors", "pil")
        }
    return Result(
        rate, max(rates.values()), "img/s", {"workers": workers, "peer_backend": max(rates, key=rates.__getitem__)}
    )


def windows(bench: Bench) -> Result:
    """A fitted run's samples on one core, from the folder `--data`. The peer keeps no image in memory."""
    cv2.setNumThreads(0)
    plan = Plan.of(Command.parse("train", ["data=custom", f"data.root={bench.data}", *bench.overrides]))
    (index,) = build(plan.unfitted.data).load("train")
    settings = plan.fitted_to(index)
    kept, plain = (training_batches(settings, index, peers.ENDLESS) for _ in range(2))
    kept.decode_ahead(peers.ENDLESS)
    ours, peer = (bench.throughput(map(each.__getitem__, count()), each.batch_size, 1) for each in (kept, plain))
    return Result(ours, peer, "samples/s", {"window": settings.model.window})


def train_ssd300(bench: Bench) -> Result:
    def peer(batch_size: int) -> tuple[nn.Module, Callable[[], Tensor]]:
        model = peers.torchvision_ssd(bench.classes)
        samples = peers.TorchvisionSamples(bench.train_split, on_tensors=True)
        batches = peers.torchvision_loader(samples, batch_size, default_workers(bench.place), bench.on_gpu)

        def next_loss() -> Tensor:
            images, targets = next(batches)
            targets = [
                {name: value.to(bench.place, non_blocking=True) for name, value in own.items()} for own in targets
            ]
            return torch.add(*model(list(images.to(bench.place, non_blocking=True) / 255), targets).values())

        return model, next_loss

    return _compare(bench, ["model=ssd300"], peer)


def train_yolov2(bench: Bench) -> Result:
    overrides = ["model=yolov2", "recipe=paper", "loader.multi_scale=null"]

    def peer(batch_size: int) -> tuple[nn.Module, Callable[[], Tensor]]:
        """lightnet is fed by our loader, which is faster than its own."""
        model = peers.import_lightnet().models.YoloV2(bench.classes)
        loss = peers.lightnet_loss(bench.classes).to(bench.place)
        dataset = training_batches(_config(bench, overrides, batch_size), bench.train_split, peers.ENDLESS)
        batches = load(dataset, range(peers.ENDLESS), default_workers(bench.place), bench.on_gpu)

        def next_loss() -> Tensor:
            ((images, targets, _),) = next(batches)
            grid = model(images.to(bench.place, non_blocking=True).permute(0, 3, 1, 2) / 255)
            with torch.autocast(bench.place.type, enabled=False):
                return loss(grid.float().contiguous(), peers.lightnet_targets(targets))

        return model, next_loss

    return _compare(bench, overrides, peer)


def _config(bench: Bench, overrides: list[str], batch_size: int) -> Settings:
    # A low rate, because random weights would diverge at the recipe's.
    return bench.config(*overrides, f"trainer.batch_size={batch_size}", "trainer.lr=1e-6")


def _compare(
    bench: Bench, overrides: list[str], make_peer: Callable[[int], tuple[nn.Module, Callable[[], Tensor]]]
) -> Result:
    """Ours runs the full recipe's set-up at its batch size; the peer gets the best of several."""
    warm_up = 2 * default_workers(bench.place) + 10 if bench.on_gpu else 1
    ours, details = _train_ours(bench, overrides, warm_up)
    rates = {}
    for batch_size in [32, 128] if bench.on_gpu and not bench.batch_size else [bench.network_batch]:
        model, next_loss = make_peer(batch_size)
        require_same("the number of trained parameters", details["parameters"], _trained_parameters(model))
        rates[batch_size] = bench.throughput(_peer_steps(bench, model, next_loss), batch_size, warm_up)
    return Result(ours, max(rates.values()), "img/s", details | {"peer_batch_size": max(rates, key=rates.__getitem__)})


def _train_ours(bench: Bench, overrides: list[str], warm_up: int) -> tuple[float, dict[str, Any]]:
    start, config, index = bench.now(), _config(bench, overrides, bench.network_batch), bench.train_split
    settings, recipe, model = build(config["trainer"]), build(config["recipe"]), bench.model(*overrides)
    schedule = recipe.schedule_for(len(index), settings.batch_size, lr=settings.lr)
    batches = training_batches(config, index, schedule.steps)
    trainer = Trainer(model, build_loss(config["model"]["loss"]), batches, recipe, schedule, settings)
    with closing(trainer.batches_for(range(trainer.schedule.steps))) as stream:
        steps = map(trainer.learn, stream)
        next(steps)
        details = {"batch_size": settings.batch_size, "first_step_seconds": bench.now() - start}
        if bench.on_gpu:
            torch.cuda.reset_peak_memory_stats()  # cuDNN's first trials take whatever memory there is.
        rate = bench.throughput(steps, settings.batch_size, warm_up)
    require_same("the number of skipped steps", int(trainer.update.bad_streak), 0)
    if bench.on_gpu:
        details["peak_gigabytes"] = torch.cuda.max_memory_allocated() / 1e9
    return rate, details | {"parameters": _trained_parameters(model)}


def _peer_steps(bench: Bench, model: Any, next_loss: Callable[[], Tensor]) -> Iterator[None]:
    model.to(bench.place, memory_format=torch.channels_last).train()
    precision = choose_precision(bench.place)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, 0.9, weight_decay=5e-4, fused=True)
    scaler = torch.amp.GradScaler(bench.place.type, enabled=precision == torch.float16)
    while True:
        with autocast(bench.place, precision):
            loss = next_loss()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        yield


def _trained_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _enlarged(index: DatasetIndex, megapixels: float, folder: str) -> DatasetIndex:
    """The first few images as large photographs, with a sensor's noise so that they are as slow to decode."""
    index = first_images(index, ENLARGED_PICTURES)
    image_sizes = (
        index.image_sizes * np.sqrt(megapixels * 1e6 / index.image_sizes.prod(axis=1, keepdims=True))
    ).astype(int)
    paths = np.array([f"{folder}/{id}.jpg" for id in index.ids])
    for old, new, size in zip(index.paths, paths, image_sizes, strict=True):
        picture = cv2.resize(np.asarray(cv2.imread(old)), size.tolist())
        cv2.imwrite(new, cv2.add(picture, np.random.default_rng(0).integers(0, 8, picture.shape, np.uint8)))
    boxes = index.boxes * np.tile(image_sizes / index.image_sizes, 2)[index.box_images]
    return replace(index, paths=paths, image_sizes=image_sizes, boxes=boxes)
