"""Times models on one image and one thread: a checkpoint in torch, and an .onnx file in each runtime that is installed.

Any ONNX network with one input of a fixed size can be named as a peer. It gets random numbers, and no resizing or NMS.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import torch

import detector
from detector.images import read_image
from detector.inference import runtimes

CALLS = 15


def milliseconds(call: Callable[[], object]) -> float:
    """The median call, in the processor's time, which other load disturbs least."""
    times = []
    for _ in range(CALLS):
        started = time.process_time()
        call()
        times.append(time.process_time() - started)
    return 1000 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    options = parser.parse_args()
    torch.set_num_threads(1)
    runtimes.CALLS_WORTH_COMPILING = 0
    image = read_image(options.image)
    for path in options.models:
        if path.suffix != ".onnx":
            print(f"{path}, detector.load: {milliseconds(partial(detector.load(path, device='cpu'), image)):.0f} ms")
            continue
        shape = [side.dim_value for side in onnx.load(path).graph.input[0].type.tensor_type.shape.dim]
        for name, runtime in runtimes.RUNTIMES.items():
            if find_spec(name):
                session = runtime(path.read_bytes())
                inputs = np.random.default_rng(0).random(shape, np.float32) if session.takes_floats else image[None]
                print(f"{path}, {session.runtime}: {milliseconds(partial(session.run, inputs)):.0f} ms", flush=True)


if __name__ == "__main__":
    main()
