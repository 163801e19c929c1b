"""The libraries that run an ONNX graph on a CPU."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from detector.errors import DetectorError

# OpenVINO is a quarter faster on a graph that was compiled for one shape of image, which takes about a second.
CALLS_WORTH_COMPILING, KEPT_SHAPES = 30, 5


class Session(NamedTuple):
    runtime: str
    metadata: dict[str, str]
    takes_floats: bool
    run: Callable[[np.ndarray], list[np.ndarray]]  # From the one input to all outputs.


def in_openvino(graph: bytes) -> Session:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # Else the import reports to Intel.
    import openvino

    core = openvino.Core()
    model = core.read_model(graph)
    stated = model.get_rt_info("framework").astype(dict) if model.has_rt_info("framework") else {}
    metadata = {key: value.astype(str) for key, value in stated.items()}
    # Where the processor has bf16, OpenVINO would use it for pixel positions too, which it cannot hold.
    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    calls: Counter[tuple[int, ...]] = Counter()

    @lru_cache(maxsize=KEPT_SHAPES)
    def compiled(shape: tuple[int, ...] | None) -> Any:
        shaped = model.clone()
        if shape:
            shaped.reshape([*shape])
        return core.compile_model(shaped, "CPU", options)

    def run(images: np.ndarray) -> list[np.ndarray]:
        calls[images.shape] += 1
        is_usual = calls[images.shape] > max(CALLS_WORTH_COMPILING, calls.total() / (KEPT_SHAPES - 1))
        return [*compiled(images.shape if is_usual and model.is_dynamic() else None)(images).values()]

    return Session("OpenVINO", metadata, model.input().element_type.is_real(), run)


def in_onnxruntime(graph: bytes) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    metadata, takes_floats = session.get_modelmeta().custom_metadata_map, "float" in session.get_inputs()[0].type
    return Session("onnxruntime", metadata, takes_floats, lambda images: session.run(None, {"images": images}))


RUNTIMES = {"openvino": in_openvino, "onnxruntime": in_onnxruntime}  # By module, fastest first.


def fastest_runtime() -> Callable[[bytes], Session]:
    for name, runtime in RUNTIMES.items():
        if find_spec(name):
            return runtime
    raise DetectorError("An .onnx file needs a runtime: pip install openvino, or onnxruntime.")
