"""Quantizes an exported network to 8 bits with onnxruntime."""

import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.images import read_image
from detector.models.detector import Detector
from detector.models.tiles import lay_tiles
from detector.runtime.console import progress

CALIBRATION_IMAGES = 64
KINDS = ("Conv", "Relu", "LeakyRelu", "MaxPool", "Add", "Resize", "Concat")  # The operators that are quantized.
# TensorRT takes only symmetric int8, with biases in floats.
OPTIONS: dict[str, Any] = {"ActivationSymmetric": True, "QuantizeBias": False, "DedicatedQDQPair": True}
OPTIONS |= {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1}


def quantize(network: Any, model: Detector, index: DatasetIndex) -> Any:
    """Takes and gives an ONNX model from `pixels` to boxes and scores. The ranges are measured on `index`'s images.

    Weights get a scale for each channel. The predictors' outputs and all that follows stay in floats: boxes and scores
    need more than 256 levels, and cost almost nothing.
    """
    import onnx
    from onnxruntime import quantization

    images = SimpleNamespace(get_next=partial(next, _calibration_batches(model, index), None))
    logging.disable(logging.WARNING)  # It advises, through the root logger, steps that the exporter has taken.
    try:
        with TemporaryDirectory() as folder:
            onnx.save(network, Path(folder, "fp32.onnx"))  # Given the model itself, it would take its weights away.
            quantization.quantize_static(
                Path(folder, "fp32.onnx"),
                Path(folder, "int8.onnx"),
                images,
                per_channel=True,
                nodes_to_quantize=_worth_quantizing(network.graph),
                reduce_range=True,  # With weights of 8 bits, sums overflow on x86 processors that lack VNNI.
                extra_options=OPTIONS,
            )
            return _with_pairs_kept_apart(onnx.load(Path(folder, "int8.onnx")))
    finally:
        logging.disable(logging.NOTSET)


def _with_pairs_kept_apart(network: Any) -> Any:
    """On x86, onnxruntime runs a convolution in int8 only if no other layer shares its input's quantizing nodes.

    Each layer has its own pair, but the runtime would merge equal ones, so their scales are made to differ by a hair.
    """
    from onnx import numpy_helper

    graph, repeats = network.graph, Counter[str]()
    scales = {each.name: each for each in graph.initializer}
    reader_of = {node.input[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in [node for node in graph.node if node.op_type == "QuantizeLinear"]:
        if repeat := repeats[node.input[0]]:
            scale = numpy_helper.to_array(scales[node.input[1]]) * np.float32(1 + 1e-6 * repeat)
            graph.initializer.append(numpy_helper.from_array(np.asarray(scale), name := f"{node.output[0]}_scale"))
            node.input[1] = reader_of[node.output[0]].input[1] = name
        repeats[node.input[0]] += 1
    return network


def _calibration_batches(model: Detector, index: DatasetIndex) -> Iterator[dict[str, np.ndarray]]:
    tiles = len(lay_tiles(model.preprocessing.wh, model.tile_wh, model.trained_wh))
    images = np.random.default_rng(0).permutation(len(index))[: max(CALIBRATION_IMAGES // tiles, 4)]
    with progress("Calibrating", len(images)) as advance:
        for image in images.tolist():
            pixels = read_image(index.paths[image], index.orientations[image], model.preprocessing.pixel_range)
            yield {"pixels": model.usual_preprocessing.prepare(pixels).transpose(2, 0, 1)[None].astype(np.float32)}
            advance(1)


def _worth_quantizing(graph: Any) -> list[str]:
    """A backbone of depthwise convolutions is slower in int8 and loses much AP, so only what follows it is taken."""
    kernels = {weight.name: weight.dims for weight in graph.initializer}
    shapes = {node.name: kernels.get(node.input[1]) for node in graph.node if node.op_type == "Conv"}
    if not any(shape and shape[1] == 1 for shape in shapes.values()):
        return _up_to_the_predictors(graph)
    return [name for name, shape in shapes.items() if shape and shape[1] > 3 and shape[2] > 1]


def _up_to_the_predictors(graph: Any) -> list[str]:
    """The names of the convolutions, and of the nodes of `KINDS` whose outputs reach one."""
    needed: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type == "Conv" or not needed.isdisjoint(node.output):
            needed.update(node.input)
            names += [node.name] if node.op_type in KINDS else []
    return names
