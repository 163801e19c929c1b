"""A model as one ONNX graph, from decoded images to final boxes.

torch exports the network and its decoder. What depends on the images' size or on the data is written here in
ONNX's own syntax, and mirrors Preprocessing and `select_detections`.
"""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import Detector
from detector.preprocessing import LETTERBOX_GREY
from detector.runtime.files import atomic_write

OPSET = 18

# images (B, H, W, 3) -> pixels (B, S, S, 3), and the image's place in them.
_FIT = """
    hw = Shape <start = 1, end = 3> (images)
    longest = ReduceMax (hw)
    scaled = Mul (hw, sides)
    in_proportion = Div (scaled, longest)
    inner = Max ({inner}, one)
    spare = Sub (sides, inner)
    before = Div (spare, two)
    after = Sub (spare, before)
    pads = Concat <axis = 0> (before, after)
    floats = Cast <to = 1> (images)
    planes = Transpose <perm = [0, 3, 1, 2]> (floats)
    leading = Shape <end = 2> (planes)
    new_shape = Concat <axis = 0> (leading, inner)
    resized = Resize <mode = "linear"> (planes, , , new_shape)
    rounded = Round (resized)
    padded = Pad (rounded, pads, grey, image_axes)
    pixels = Transpose <perm = [0, 2, 3, 1]> (padded)
"""
# Fractions of the input -> pixels of the image.
_TO_PIXELS = """
    place = Concat <axis = 0> (before, inner, hw)
    place_floats = Cast <to = 1> (place)
    place_xyxy = Gather (place_floats, xyxy_order)
    corner, extent, image_size = Split <num_outputs = 3> (place_xyxy)
    in_input = Mul ({boxes}, side)
    shifted = Sub (in_input, corner)
    fractions = Div (shifted, extent)
    clipped = Clip (fractions, nothing, whole)
    boxes = Mul (clipped, image_size)
"""
# all_boxes (B, N, 4) and all_scores (B, N, C) -> the best K survivors of each image, padded with zeros.
_NMS = """
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    dense = Shape (by_class)
    zeros = ConstantOfShape (dense)
    class_best, class_places = TopK (by_class, per_class)
    candidates = ScatterElements <axis = 2> (zeros, class_places, class_best)
    kept = NonMaxSuppression (all_boxes, candidates, per_image, nms_threshold, score_threshold)
    kept_scores = GatherND (by_class, kept)
    survivors = ScatterND (zeros, kept, kept_scores)
    flat = Flatten (survivors)
    scores, places = TopK (flat, per_image)
    labels = Div (places, box_count)
    box_indices = Mod (places, box_count)
    indices = Unsqueeze (box_indices, two)
    best_boxes = GatherND <batch_dims = 1> (all_boxes, indices)
    real = Greater (scores, nothing)
    real_count = Cast <to = 7> (real)
    counts = ReduceSum <keepdims = 0> (real_count, one)
"""


class _Decoded(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.head.decode(self.model(pixels))


def export_onnx(model: Detector, path: Path, nms: bool = True) -> None:
    try:
        import onnx
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError:
        raise DetectorError("ONNX export needs the `export` extra: pip install onnx onnxscript onnxruntime") from None

    exported = _export_network(model)
    graph = exported.graph
    box_count = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    frame = onnx.parser.parse_graph(_frame(model, box_count, nms))
    split = next(number for number, node in enumerate(frame.node) if "pixels" in node.output) + 1
    outer = {"pixels", "all_boxes", "all_scores"}
    # The two graphs name their values independently, and must share only those three.
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"net/{name}" if name and name not in outer else name for name in names]
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    for tensor in graph.initializer:
        tensor.name = f"net/{tensor.name}"
    nodes = [*frame.node[:split], *graph.node, *frame.node[split:]]
    used = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in (*frame.initializer, *graph.initializer) if tensor.name in used]
    whole = onnx.helper.make_graph(nodes, "detector", frame.input, frame.output, constants)
    result = onnx.helper.make_model(whole, opset_imports=exported.opset_import, ir_version=exported.ir_version)
    onnx.helper.set_model_props(result, {"classes": json.dumps(model.classes)})
    onnx.checker.check_model(result)
    with atomic_write(path) as file:
        file.write(result.SerializeToString())


def _export_network(model: Detector) -> Any:
    size = model.preprocessing.size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Decoded(model).eval(),
            (torch.zeros(2, size, size, 3),),
            input_names=["pixels"],
            output_names=["all_boxes", "all_scores"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _frame(model: Detector, box_count: int, nms: bool) -> str:
    size, settings, classes = model.preprocessing.size, model.postprocessing, len(model.classes)
    most = min(settings.max_per_image, box_count * classes)
    if nms:
        outputs = f"float[B, {most}, 4] boxes, float[B, {most}] scores, int64[B, {most}] labels, int64[B] counts"
        ending = _NMS + _TO_PIXELS.format(boxes="best_boxes")
    else:
        outputs = f"float[B, {box_count}, 4] boxes, float[B, {box_count}, {classes}] scores"
        ending = "scores = Identity (all_scores)" + _TO_PIXELS.format(boxes="all_boxes")
    integers = {
        "one": [1],
        "two": [2],
        "sides": [size, size],
        "image_axes": [2, 3],
        "xyxy_order": [1, 0, 1, 0, 3, 2, 3, 2, 5, 4, 5, 4],
        "per_class": [min(settings.max_per_class or box_count, box_count)],
        "per_image": [most],
        "box_count": [box_count],
    }
    floats = {"nothing": 0, "whole": 1, "side": size, "grey": LETTERBOX_GREY}
    floats |= {"nms_threshold": settings.nms_threshold, "score_threshold": settings.score_threshold}  # type: ignore[dict-item]
    constants = [f"int64[{len(values)}] {name} = {{{str(values)[1:-1]}}}" for name, values in integers.items()]
    constants += [f"float {name} = {{{float(value):.9f}}}" for name, value in floats.items()]
    fit = _FIT.format(inner="sides" if model.preprocessing.resize == "stretch" else "in_proportion")
    return f"frame (uint8[B, H, W, 3] images) => ({outputs}) <{', '.join(constants)}> {{ {fit} {ending} }}"
