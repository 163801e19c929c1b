"""A model as one ONNX graph, from decoded images to final boxes.

torch exports the network and its decoder. What depends on the images' size or on the data is written here in
ONNX's own syntax, and mirrors Preprocessing and `select_detections`.
"""

import copy
import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import Detector, Postprocessing
from detector.preprocessing import LETTERBOX_GREY
from detector.runtime.files import atomic_write

OPSET = 18

# images (B, H, W, 3) -> pixels of the input's size, and the image's place in them.
_FIT = """
    hw = Shape <start = 1, end = 3> (images)
    wh = Gather (hw, swapped)
    other_sides = Gather (sides, swapped)
    scaled = Mul (hw, other_sides)
    in_proportion = Div (scaled, wh)
    within = Min ({inner}, sides)
    inner = Max (within, one)
    spare = Sub (sides, inner)
    before = Div (spare, two)
    after = Sub (spare, before)
    pads = Concat <axis = 0> (before, after)
    {resize}
    halfway = Add (resized_1, half)
    rounded = Floor (halfway)
    pixels = Pad (rounded, pads, grey, image_axes)
"""
# One axis of OpenCV's INTER_LINEAR_EXACT, whose weights are in 256ths. ONNX's own Resize differs from it by a level
# here and there, which is enough to move a score by several hundredths.
_RESIZE_AXIS = """
    old_{n} = Gather (hw, index_{n})
    new_{n} = Gather (inner, index_{n})
    old_length_{n} = Cast <to = 11> (old_{n})
    new_length_{n} = Cast <to = 11> (new_{n})
    zoom_{n} = Div (new_length_{n}, old_length_{n})
    step_{n} = Reciprocal (zoom_{n})
    centres_{n} = Range (half_64, new_length_{n}, one_64)
    in_source_{n} = Mul (centres_{n}, step_{n})
    unclipped_{n} = Sub (in_source_{n}, half_64)
    last_{n} = Sub (old_length_{n}, one_64)
    position_{n} = Clip (unclipped_{n}, zero_64, last_{n})
    floor_{n} = Floor (position_{n})
    ceiling_{n} = Ceil (position_{n})
    fraction_{n} = Sub (position_{n}, floor_{n})
    in_levels_{n} = Mul (fraction_{n}, levels_64)
    whole_levels_{n} = Round (in_levels_{n})
    weight_64_{n} = Div (whole_levels_{n}, levels_64)
    weight_32_{n} = Cast <to = 1> (weight_64_{n})
    weight_{n} = Reshape (weight_32_{n}, along_{n})
    low_index_{n} = Cast <to = 7> (floor_{n})
    high_index_{n} = Cast <to = 7> (ceiling_{n})
    low_any_{n} = Gather <axis = {axis}> ({source}, low_index_{n})
    high_any_{n} = Gather <axis = {axis}> ({source}, high_index_{n})
    low_{n} = Cast <to = 1> (low_any_{n})
    high_{n} = Cast <to = 1> (high_any_{n})
    rise_{n} = Sub (high_{n}, low_{n})
    part_{n} = Mul (rise_{n}, weight_{n})
    resized_{n} = Add (low_{n}, part_{n})
"""
# Fractions of the input -> pixels of the image.
_TO_PIXELS = """
    place = Concat <axis = 0> (before, inner, hw)
    place_floats = Cast <to = 1> (place)
    place_xyxy = Gather (place_floats, xyxy_order)
    corner, extent, image_size = Split <num_outputs = 3> (place_xyxy)
    in_input = Mul ({boxes}, input_size)
    shifted = Sub (in_input, corner)
    fractions = Div (shifted, extent)
    clipped = Clip (fractions, nothing, whole)
    boxes = Mul (clipped, image_size)
"""
# by_class (B, C, N) -> candidates: the same, with 0 for all but each class's best.
_LIMIT_PER_CLASS = """
    dense = Shape (by_class)
    zeros = ConstantOfShape (dense)
    class_best, class_places = TopK <sorted = 0> (by_class, per_class)
    candidates = ScatterElements <axis = 2> (zeros, class_places, class_best)
"""
# all_boxes (B, N, 4) and all_scores (B, N, C) -> the best K survivors of each image, padded with a score of 0.
# NMS lists the survivors of the whole batch as rows of (image, class, box).
_NMS = """
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    {limit}
    kept = NonMaxSuppression (all_boxes, candidates, per_image, nms_threshold, score_threshold)
    kept_scores = GatherND (by_class, kept)
    padded_kept = Pad (kept, at_end, , zero)
    padded_scores = Pad (kept_scores, at_end)
    owners = Gather <axis = 1> (padded_kept, index_0)
    batch_shape = Shape <end = 1> (images)
    batch = Squeeze (batch_shape)
    numbers = Range (index_0, batch, index_1)
    column = Unsqueeze (numbers, one)
    is_own = Equal (column, owners)
    own_scores = Where (is_own, padded_scores, nothing)
    scores, places = TopK (own_scores, per_image)
    chosen = Gather (padded_kept, places)
    labels = Gather <axis = 2> (chosen, index_1)
    indices = Gather <axis = 2> (chosen, two)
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
        return self.model.candidates(pixels, lambda tiles: self.model.head.decode(self.model(tiles)), at_once=True)


def framed(network: Any, model: Detector, postprocessing: Postprocessing, nms: bool = True) -> Any:
    """The whole ONNX model: resizing, then what `export_network` gave, then NMS."""
    import onnx

    exported = copy.deepcopy(network)
    graph = exported.graph
    box_count = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    frame = onnx.parser.parse_graph(_frame(model, postprocessing, box_count, nms))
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
    return result


def write(exported: Any, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(exported.SerializeToString())


def export_network(model: Detector) -> Any:
    """An ONNX model from `pixels`, at the input's size, to `all_boxes` and `all_scores`."""
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise DetectorError("ONNX export needs the `export` extra: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Decoded(model).eval(),
            (torch.zeros(2, *model.preprocessing.wh[::-1], 3),),
            input_names=["pixels"],
            output_names=["all_boxes", "all_scores"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _frame(model: Detector, settings: Postprocessing, box_count: int, nms: bool) -> str:
    (width, height), classes = model.preprocessing.wh, len(model.classes)
    most = min(settings.max_per_image, box_count * classes)
    if nms:
        outputs = f"float[B, {most}, 4] boxes, float[B, {most}] scores, int64[B, {most}] labels, int64[B] counts"
        limit = _LIMIT_PER_CLASS if settings.max_per_class else "candidates = Identity (by_class)"
        ending = _NMS.format(limit=limit) + _TO_PIXELS.format(boxes="best_boxes")
    else:
        outputs = f"float[B, {box_count}, 4] boxes, float[B, {box_count}, {classes}] scores"
        ending = "scores = Identity (all_scores)" + _TO_PIXELS.format(boxes="all_boxes")
    integers = {
        "zero": [0],
        "one": [1],
        "two": [2],
        "sides": [height, width],
        "swapped": [1, 0],
        "along_0": [-1, 1, 1],
        "along_1": [-1, 1],
        "image_axes": [1, 2],
        "xyxy_order": [1, 0, 1, 0, 3, 2, 3, 2, 5, 4, 5, 4],
        "per_class": [min(settings.max_per_class or box_count, box_count)],
        "per_image": [most],
        "at_end": [0, most],
    }
    floats = {"nothing": 0, "whole": 1, "half": 0.5, "grey": LETTERBOX_GREY}
    floats |= {"nms_threshold": settings.nms_threshold, "score_threshold": settings.score_threshold}
    constants = [f"int64[{len(values)}] {name} = {{{str(values)[1:-1]}}}" for name, values in integers.items()]
    constants += [f"float {name} = {{{float(value):.9f}}}" for name, value in floats.items()]
    constants += [
        f"float[4] input_size = {{{width}, {height}, {width}, {height}}}",
        "int64 index_0 = {0}, int64 index_1 = {1}",
    ]
    constants += [
        f"double {name}_64 = {{{value}}}" for name, value in {"zero": 0, "half": 0.5, "one": 1, "levels": 256}.items()
    ]
    resize = "".join(
        _RESIZE_AXIS.format(n=n, axis=n + 1, source=source) for n, source in enumerate(["images", "resized_0"])
    )
    fit = _FIT.format(inner="sides" if model.preprocessing.resize == "stretch" else "in_proportion", resize=resize)
    return f"frame (uint8[B, H, W, 3] images) => ({outputs}) <{', '.join(constants)}> {{ {fit} {ending} }}"
