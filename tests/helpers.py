import contextlib
import io
import itertools
import json
import multiprocessing
import os
import socket
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

from detector.cli import run
from detector.datasets.indexing import build_index
from detector.datasets.labels import LabelledImage, Split
from detector.models.building import build_model
from detector.settings.resolving import training_settings as settings_of
from detector.structures import Detections, Targets

REPOSITORY = Path(__file__).parents[1]

# Forked from a process that has imported torch, so that a test's processes start at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.helpers", "detector.cli.train", "detector.cli.eval"])


def golden(name):
    return json.loads((REPOSITORY / "tests/golden" / name).read_text())


def normal(seed, shape, scale=1):
    return torch.from_numpy((scale * np.random.RandomState(seed).standard_normal(shape)).astype(np.float32))


def targets_of(images):
    return Targets.from_lists([image["boxes"] for image in images], [image["labels"] for image in images])


def random_images(rng, counts, classes=20):
    images = []
    for count in counts:
        sides = np.exp(rng.uniform(np.log(0.02), 0, (count, 2)))
        corners = rng.random((count, 2)) * (1 - sides)
        boxes = np.concatenate([corners, corners + sides], axis=1).astype(np.float32)
        images.append({"boxes": boxes.tolist(), "labels": rng.integers(0, classes, count).tolist()})
    return images


def plain_iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def model_of(*overrides, classes=20):
    torch.manual_seed(0)
    names = [f"class{number}" for number in range(classes)] if isinstance(classes, int) else classes
    return build_model(settings_of(*overrides), names)


def index_of(images, classes):
    """`images` holds, for each image, a list of (name, box) or (name, box, difficult). There are no pictures."""
    entries = [
        LabelledImage(
            f"image{n}",
            "",
            "",
            objects=[(name, box, bool(hard and hard[0]), False, np.nan) for name, box, *hard in objects],
        )
        for n, objects in enumerate(images)
    ]
    return build_index(Split("test", entries), classes, [], needs_images=False)


def detections_of(rows):
    """Each row is (image, label, score, box)."""
    if not rows:
        return Detections.concatenate([])
    images, labels, scores, boxes = map(np.array, zip(*rows, strict=True))
    return Detections(images, boxes.astype(float), scores.astype(float), labels)


def write_picture(path, size=(64, 48), color=(90, 120, 200), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, color).save(path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def cli(verb, *arguments):
    """Runs a verb in this process and returns what it printed. A user's mistake raises SystemExit(message)."""
    printed = io.StringIO()
    with mock.patch.object(sys, "argv", ["detector", *map(str, arguments)]), contextlib.redirect_stdout(printed):
        run(verb)
    return printed.getvalue()


def mistake(verb, *arguments):
    try:
        cli(verb, *arguments)
    except SystemExit as stop:
        return stop.code
    raise AssertionError("The command succeeded.")


def start(verb, *arguments, log, environment=None, prepare=None):
    """Runs a verb in a process of its own, on one thread. `prepare` is called there first."""
    process = PROCESSES.Process(target=_child, args=(verb, arguments, log, environment or {}, prepare))
    process.start()
    return process


def start_ranks(count, verb, *arguments, log, prepare=None):
    port = free_port()
    return [
        start(verb, *arguments, log=f"{log}{rank}", environment=rank_environment(rank, count, port), prepare=prepare)
        for rank in range(count)
    ]


def rank_environment(rank, count, port):
    values = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return {name: str(value) for name, value in values.items()}


@contextlib.contextmanager
def serving(handler):
    """A server on loopback, which no proxy stands before."""
    with mock.patch.dict(os.environ, no_proxy="127.0.0.1"), ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def exit_code(process, seconds=120):
    process.join(seconds)
    if process.is_alive():
        process.kill()
        raise AssertionError("The process hangs.")
    return process.exitcode


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def before_call(owner, name, number, action):
    """In a child process: does something just before a function's nth call."""
    original, calls = getattr(owner, name), itertools.count(1)

    def patched(*arguments):
        if next(calls) == number:
            action(*arguments)
        return original(*arguments)

    setattr(owner, name, patched)


def children_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def _child(verb, arguments, log, environment, prepare):
    os.environ.update(environment)
    torch.set_num_threads(1)
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if prepare:
        prepare()
    sys.argv = ["detector", *map(str, arguments)]
    run(verb)
