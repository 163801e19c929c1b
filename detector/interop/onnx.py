"""A model as one ONNX graph, from decoded images to final boxes.

torch exports the network and its decoder. What depends on the images' size or on the data is added here, in
ONNX's operators, and mirrors Preprocessing and `select_detections`.
"""

import json
import logging
import math
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.models.detector import Detector, Postprocessing
from detector.preprocessing import LETTERBOX_GREY, Preprocessing
from detector.runtime.files import write_whole

OPSET = 18
FLOAT, INT64, DOUBLE = 1, 7, 11  # ONNX's numbers for these types.


class _Decoded(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.candidates(pixels, lambda tiles: self.model.head.decode(self.model(tiles)), at_once=True)


def write(exported: Any, path: Path) -> None:
    write_whole(path, exported.SerializeToString())


def export_network(model: Detector) -> Any:
    """An ONNX model from `pixels`, at the input's size, to `all_boxes` and `all_scores`."""
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise DetectorError("ONNX export needs the `export` extra: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    is_free, example = model.scale.usual == "pixels", model.preprocessing.wh
    if is_free and model.head.has_fixed_input:
        raise DetectorError("The published SSD can be exported only with model.scale=image, at one model.size.")
    if is_free:  # Each image has an input of its own size. The example is too large to be padded in any pass.
        example = tuple((side + 67) * max(model.shrinks, default=1) for side in model.trained_wh)  # type: ignore[assignment]
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Decoded(model).eval(),
            (torch.zeros(2, *example[::-1], 3),),
            input_names=["pixels"],
            output_names=["all_boxes", "all_scores"],
            dynamic_shapes=(dict.fromkeys([0, 1, 2] if is_free else [0], torch.export.Dim.DYNAMIC),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def framed(network: Any, model: Detector, postprocessing: Postprocessing, nms: bool = True) -> Any:
    """The whole ONNX model: resizing, then what `export_network` gave, then NMS."""
    import onnx_ir as ir
    from onnx_ir.passes import common as passes
    from onnxscript import GraphBuilder

    whole: Any = ir.serde.deserialize_model(network)
    graph, builder = whole.graph, GraphBuilder(whole.graph)
    op, images = builder.op, builder.input("images", ir.DataType.UINT8, ["B", "H", "W", 3])
    boxes, scores = graph.outputs.pop(0), graph.outputs.pop(0)
    pixels, corner, extent, hw = _prepare(op, images, model.usual_preprocessing)
    input_hw = op.Shape(pixels, start=1, end=3)
    graph.inputs.pop(0).replace_all_uses_with(pixels)
    outputs, rows = {"boxes": boxes, "scores": scores}, scores.shape[1]
    if nms:
        times, rows = op.Constant(value_ints=[1]), postprocessing.max_per_image
        if model.scale.usual == "pixels":  # The limits grow with the area.
            area = math.prod(model.preprocessing.wh)
            times, rows = op.Div(op.Add(op.ReduceProd(input_hw), area - 1), area), "K"
        outputs = _select_detections(op, boxes, scores, postprocessing, times)

    # From fractions of the input to pixels of the image.
    places = (op.Cast(op.Gather(yx, [1, 0, 1, 0]), to=FLOAT) for yx in (input_hw, corner, extent, hw))
    input_size, corner, extent, image_size = places
    fractions = op.Div(op.Sub(op.Mul(outputs["boxes"], input_size), corner), extent)
    outputs["boxes"] = op.Mul(op.Clip(fractions, 0, 1), image_size)
    dimensions = {"boxes": ["B", rows, 4], "scores": ["B", rows, *([] if nms else [len(model.classes)])]}
    for name, value in outputs.items():
        builder.add_output(value, name)
        value.shape = ir.Shape({**dimensions, "labels": ["B", rows], "counts": ["B"]}[name])

    graph.sort()
    passes.RemoveUnusedNodesPass()(whole)
    passes.NameFixPass()(whole)
    passes.ClearMetadataAndDocStringPass()(whole)  # Stack traces, with this machine's paths.
    whole.metadata_props["classes"] = json.dumps(model.classes)
    whole.metadata_props["pixel_range"] = json.dumps(model.preprocessing.pixel_range)
    passes.CheckerPass()(whole)
    return ir.serde.serialize_model(whole)


def _prepare(op: Any, images: Any, preprocessing: Preprocessing) -> tuple[Any, ...]:
    """images (B, H, W, 3) -> the input's pixels. Also, each as (y, x): their corner and size there, and their own."""
    hw, sides = op.Shape(images, start=1, end=3), op.Constant(value_ints=preprocessing.wh[::-1])
    inner = sides
    if preprocessing.zoom:
        inner = sides = op.Cast(op.Ceil(op.Mul(op.Cast(hw, to=DOUBLE), preprocessing.zoom)), to=INT64)
    elif preprocessing.resize == "letterbox":
        inner = op.Max(op.Min(op.Div(op.Mul(hw, preprocessing.wh), op.Gather(hw, [1, 0])), sides), 1)
    images = _average_blocks(op, images, hw, inner)
    for axis in (1, 2):
        images = _resize_axis(op, images, axis, op.Gather(op.Shape(images), axis), op.Gather(inner, axis - 1))
    spare = op.Sub(sides, inner)
    before = op.Div(spare, 2)
    pads = op.Concat(before, op.Sub(spare, before), axis=0)
    return op.Pad(op.Floor(op.Add(images, 0.5)), pads, LETTERBOX_GREY, [1, 2]), before, inner, hw


def _average_blocks(op: Any, images: Any, hw: Any, inner: Any) -> Any:
    """As `average_blocks`. OpenCV rounds a half upwards in a block of 2 x 2, and to the even level in any other."""
    powers = op.Constant(value_ints=[1 << exponent for exponent in range(16)])
    block = op.ReduceMax(op.Where(op.LessOrEqual(powers, op.ReduceMin(op.Div(hw, inner))), powers, 1))
    counts = op.Div(hw, block)
    whole_blocks = op.Cast(op.Slice(images, [0, 0], op.Mul(counts, block), [1, 2]), to=FLOAT)
    shape = op.Gather(op.Concat(counts, block, op.Constant(value_ints=[-1, 3]), axis=0), [3, 0, 2, 1, 2, 4])
    means = op.ReduceMean(op.Reshape(whole_blocks, shape), [2, 4], keepdims=0)
    return op.Round(op.Add(means, op.Mul(op.Cast(op.Equal(block, 2), to=FLOAT), 0.1)))


def _resize_axis(op: Any, images: Any, axis: int, old_length: Any, new_length: Any) -> Any:
    """One axis of OpenCV's INTER_LINEAR_EXACT, whose weights are in 256ths.

    ONNX's own Resize differs from it by a level here and there, which is enough to move a score by several hundredths.
    """
    old, new = op.Cast(old_length, to=DOUBLE), op.Cast(new_length, to=DOUBLE)
    centres = op.Mul(op.Range(0.5, new, 1), op.Reciprocal(op.Div(new, old)))
    position = op.Clip(op.Sub(centres, 0.5), 0, op.Sub(old, 1))
    neighbours = op.Floor(position), op.Ceil(position)
    weight = op.Cast(op.Div(op.Round(op.Mul(op.Sub(position, neighbours[0]), 256)), 256), to=FLOAT)
    low, high = (op.Gather(images, op.Cast(index, to=INT64), axis=axis) for index in neighbours)
    return op.Add(low, op.Mul(op.Sub(high, low), op.Reshape(weight, [-1] + [1] * (3 - axis))))


def _select_detections(op: Any, boxes: Any, scores: Any, settings: Postprocessing, times: Any) -> dict[str, Any]:
    """boxes (B, N, 4) and scores (B, N, C) -> each image's best survivors, up to `times` the limit, padded with 0."""
    most = op.Mul(times, settings.max_per_image)
    by_class = op.Transpose(scores, perm=[0, 2, 1])
    if settings.max_per_class:  # All but each class's best become 0.
        per_class = op.Min(op.Mul(times, settings.max_per_class), op.Shape(scores, start=1, end=2))
        best, places = op.TopK(by_class, per_class, sorted=0, _outputs=2)
        by_class = op.ScatterElements(op.ConstantOfShape(op.Shape(by_class)), places, best, axis=2)

    # NMS lists the survivors of the whole batch as rows of (image, class, box).
    kept = op.NonMaxSuppression(boxes, by_class, most, float(settings.nms_threshold), float(settings.score_threshold))
    kept, kept_scores = (
        op.Pad(kept, op.Mul(most, [0, 0, 1, 0])),
        op.Pad(op.GatherND(by_class, kept), op.Mul(most, [0, 1])),
    )
    image_numbers = op.Range(0, op.Gather(op.Shape(scores), 0), 1)
    is_own = op.Equal(op.Unsqueeze(image_numbers, [1]), op.Gather(kept, 0, axis=1))
    best, places = op.TopK(op.Where(is_own, kept_scores, 0), most, _outputs=2)
    chosen = op.Gather(kept, places)
    return {
        "boxes": op.GatherND(boxes, op.Gather(chosen, [2], axis=2), batch_dims=1),
        "scores": best,
        "labels": op.Gather(chosen, 1, axis=2),
        "counts": op.ReduceSum(op.Cast(op.Greater(best, 0), to=INT64), [1], keepdims=0),
    }
