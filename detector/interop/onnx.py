"""A model as one ONNX graph, from decoded images to final boxes.

torch exports the network and its decoder. What depends on the images' size or on the data is added here, in
ONNX's operators, and mirrors Preprocessing and `select_detections`.
"""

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
from detector.preprocessing import LETTERBOX_GREY, Preprocessing
from detector.runtime.files import atomic_write

OPSET = 18
FLOAT, INT64, DOUBLE = 1, 7, 11  # ONNX's numbers for these types.


class _Decoded(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.candidates(pixels, lambda tiles: self.model.head.decode(self.model(tiles)), at_once=True)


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


def framed(network: Any, model: Detector, postprocessing: Postprocessing, nms: bool = True) -> Any:
    """The whole ONNX model: resizing, then what `export_network` gave, then NMS."""
    import onnx_ir as ir
    from onnx_ir.passes import common as passes
    from onnxscript import GraphBuilder

    whole: Any = ir.serde.deserialize_model(network)
    graph, builder = whole.graph, GraphBuilder(whole.graph)
    op, images = builder.op, builder.input("images", ir.DataType.UINT8, ["B", "H", "W", 3])
    boxes, scores = graph.outputs.pop(0), graph.outputs.pop(0)
    pixels, corner, extent, hw = _prepare(op, images, model.preprocessing)
    graph.inputs.pop(0).replace_all_uses_with(pixels)
    _, box_count, classes = scores.shape
    rows = min(postprocessing.max_per_image, box_count * classes) if nms else box_count
    outputs = _select_detections(op, boxes, scores, postprocessing, rows) if nms else {"boxes": boxes, "scores": scores}

    # From fractions of the input to pixels of the image.
    corner, extent, image_size = (op.Cast(op.Gather(yx, [1, 0, 1, 0]), to=FLOAT) for yx in (corner, extent, hw))
    fractions = op.Div(op.Sub(op.Mul(outputs["boxes"], model.preprocessing.wh * 2), corner), extent)
    outputs["boxes"] = op.Mul(op.Clip(fractions, 0, 1), image_size)
    for name, value in outputs.items():
        builder.add_output(value, name)
        value.shape = ir.Shape(["B", rows, *value.shape[2:]][: len(value.shape)])

    graph.sort()
    passes.NameFixPass()(whole)
    passes.ClearMetadataAndDocStringPass()(whole)  # Stack traces, with this machine's paths.
    whole.metadata_props["classes"] = json.dumps(model.classes)
    passes.CheckerPass()(whole)
    return ir.serde.serialize_model(whole)


def _prepare(op: Any, images: Any, preprocessing: Preprocessing) -> tuple[Any, ...]:
    """images (B, H, W, 3) -> the input's pixels. Also, each as (y, x): their corner and size there, and their own."""
    hw, sides = op.Shape(images, start=1, end=3), op.Constant(value_ints=preprocessing.wh[::-1])
    inner = sides
    if preprocessing.resize == "letterbox":
        inner = op.Max(op.Min(op.Div(op.Mul(hw, preprocessing.wh), op.Gather(hw, [1, 0])), sides), 1)
    for axis in (1, 2):
        images = _resize_axis(op, images, axis, op.Gather(hw, axis - 1), op.Gather(inner, axis - 1))
    spare = op.Sub(sides, inner)
    before = op.Div(spare, 2)
    pads = op.Concat(before, op.Sub(spare, before), axis=0)
    return op.Pad(op.Floor(op.Add(images, 0.5)), pads, LETTERBOX_GREY, [1, 2]), before, inner, hw


def _resize_axis(op: Any, images: Any, axis: int, old_length: Any, new_length: Any) -> Any:
    """One axis of OpenCV's INTER_LINEAR_EXACT, whose weights are in 256ths.

    ONNX's own Resize differs from it by a level here and there, which is enough to move a score by several hundredths.
    """
    old, new = op.Cast(old_length, to=DOUBLE), op.Cast(new_length, to=DOUBLE)
    centres = op.Mul(op.Range(0.5, new, 1), op.Reciprocal(op.Div(new, old)))
    position = op.Clip(op.Sub(centres, 0.5), 0, op.Sub(old, 1))
    neighbours = op.Floor(position), op.Ceil(position)
    weight = op.Cast(op.Div(op.Round(op.Mul(op.Sub(position, neighbours[0]), 256)), 256), to=FLOAT)
    low, high = (op.Cast(op.Gather(images, op.Cast(index, to=INT64), axis=axis), to=FLOAT) for index in neighbours)
    return op.Add(low, op.Mul(op.Sub(high, low), op.Reshape(weight, [-1] + [1] * (3 - axis))))


def _select_detections(op: Any, boxes: Any, scores: Any, settings: Postprocessing, most: int) -> dict[str, Any]:
    """boxes (B, N, 4) and scores (B, N, C) -> the `most` best survivors of each image, padded with a score of 0."""
    by_class = op.Transpose(scores, perm=[0, 2, 1])
    if settings.max_per_class:  # All but each class's best become 0.
        best, places = op.TopK(by_class, [min(settings.max_per_class, scores.shape[1])], sorted=0, _outputs=2)
        by_class = op.ScatterElements(op.ConstantOfShape(op.Shape(by_class)), places, best, axis=2)

    # NMS lists the survivors of the whole batch as rows of (image, class, box).
    kept = op.NonMaxSuppression(boxes, by_class, [most], float(settings.nms_threshold), float(settings.score_threshold))
    kept, kept_scores = op.Pad(kept, [0, 0, most, 0]), op.Pad(op.GatherND(by_class, kept), [0, most])
    image_numbers = op.Range(0, op.Gather(op.Shape(scores), 0), 1)
    is_own = op.Equal(op.Unsqueeze(image_numbers, [1]), op.Gather(kept, 0, axis=1))
    best, places = op.TopK(op.Where(is_own, kept_scores, 0), [most], _outputs=2)
    chosen = op.Gather(kept, places)
    return {
        "boxes": op.GatherND(boxes, op.Gather(chosen, [2], axis=2), batch_dims=1),
        "scores": best,
        "labels": op.Gather(chosen, 1, axis=2),
        "counts": op.ReduceSum(op.Cast(op.Greater(best, 0), to=INT64), [1], keepdims=0),
    }
