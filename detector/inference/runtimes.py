"""The libraries that run an ONNX graph on a CPU."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

from detector.errors import DetectorError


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
    metadata = model.get_rt_info("framework").astype(dict) if model.has_rt_info("framework") else {}
    # Where the processor has bf16, OpenVINO would use it for pixel positions too, which it cannot hold.
    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", options)
    takes_floats = model.input().element_type.is_real()
    return Session("OpenVINO", metadata, takes_floats, lambda images: [*compiled(images).values()])


def in_onnxruntime(graph: bytes) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    metadata, takes_floats = session.get_modelmeta().custom_metadata_map, "float" in session.get_inputs()[0].type
    return Session("onnxruntime", metadata, takes_floats, lambda images: session.run(None, {"images": images}))


def fastest_runtime() -> Callable[[bytes], Session]:
    for name, runtime in {"openvino": in_openvino, "onnxruntime": in_onnxruntime}.items():
        if find_spec(name):
            return runtime
    raise DetectorError("An .onnx file needs a runtime: pip install openvino, or onnxruntime.")
