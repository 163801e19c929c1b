"""A model as one ONNX graph, from decoded images to final boxes.

torch exports the network and its decoder. What depends on the images' size or on the data is added here, in
ONNX's operators: onnx_resizing.py mirrors Preprocessing, and onnx_nms.py mirrors `select_detections`.
"""

import logging
import math
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from detector.errors import DetectorError
from detector.inference.exported import metadata_of
from detector.inference.frozen import fold_norms
from detector.inference.reporting import Reporting
from detector.interop.onnx_nms import reported_first, select_detections
from detector.interop.onnx_resizing import FLOAT, prepare
from detector.models.detector import Detector, Postprocessing
from detector.runtime.files import write_whole

OPSET = 18


class _Decoded(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pixels = pixels.permute(0, 2, 3, 1)  # Runtimes want channels first, and drop this with the model's own.
        return self.model.candidates(pixels, lambda tiles: self.model.head.decode(self.model(tiles)), at_once=True)


def write(exported: Any, path: Path) -> None:
    write_whole(path, exported.SerializeToString())


def export_network(model: Detector, bare: bool = False) -> Any:
    """An ONNX model from `pixels` (B, 3, H, W) to `all_boxes` and `all_scores`. A `bare` one has only fixed sizes."""
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise DetectorError("ONNX export needs the `export` extra: pip install onnx onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    if model.scale.usual == "pixels" and (bare or model.head.has_fixed_input):
        network = "A bare network" if bare else "The published SSD"
        raise DetectorError(f"{network} can be exported only with model.scale=image, at one model.size.")
    free_axes, (width, height) = [] if bare else [0], model.preprocessing.wh
    if not bare and (model.scale.usual == "pixels" or model.preprocessing.resize == "fit"):
        # Each image has an input of its own size. The example is too large to be padded in any pass.
        free_axes += [2, 3]
        width, height = ((side + 67) * max(model.shrinks, default=1) for side in model.trained_wh)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Decoded(fold_norms(model.eval())).eval(),  # The exporter would fold none in a network that it runs twice.
            (torch.zeros(1 if bare else 2, 3, height, width),),
            input_names=["pixels"],
            output_names=["all_boxes", "all_scores"],
            dynamic_shapes=(dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def finished(
    network: Any,
    model: Detector,
    postprocessing: Postprocessing,
    reporting: Reporting,
    checkpoint: Mapping[str, Any],
    nms: bool = True,
    bare: bool = False,
) -> Any:
    """The ONNX model that is written, given what `export_network` gave."""
    import onnx_ir as ir
    from onnx_ir.passes import common as passes
    from onnxscript import GraphBuilder

    whole: Any = ir.serde.deserialize_model(network)
    graph, builder = whole.graph, GraphBuilder(whole.graph)
    boxes, scores = graph.outputs.pop(0), graph.outputs.pop(0)
    batch, rows = scores.shape[0] if bare else "B", scores.shape[1]
    if bare:
        graph.inputs[0].name = "images"
        outputs = {"boxes": builder.op.Mul(boxes, [*map(float, model.preprocessing.wh * 2)]), "scores": scores}
    else:
        images = builder.input("images", ir.DataType.UINT8, ["B", "H", "W", 3])
        outputs = _frame(builder.op, images, graph.inputs.pop(0), boxes, scores, model, postprocessing if nms else None)
    shapes = {"boxes": [batch, rows, 4], "scores": [batch, rows, len(model.classes)]}
    if "labels" in outputs:
        outputs = reported_first(builder.op, outputs, reporting)
        rows = "K" if model.scale.usual == "pixels" else postprocessing.max_per_image
        shapes = {"boxes": [batch, rows, 4], "scores": [batch, rows], "labels": [batch, rows], "counts": [batch]}
    for name, value in outputs.items():
        builder.add_output(value, name)
        value.shape = ir.Shape(shapes[name])

    graph.sort()
    passes.RemoveUnusedNodesPass()(whole)
    passes.NameFixPass()(whole)
    passes.ClearMetadataAndDocStringPass()(whole)  # Stack traces, with this machine's paths.
    whole.metadata_props.update(metadata_of(model, postprocessing, reporting, checkpoint))
    passes.CheckerPass()(whole)
    return ir.serde.serialize_model(whole)


def _frame(
    op: Any, images: Any, network_input: Any, boxes: Any, scores: Any, model: Detector, nms: Postprocessing | None
) -> dict[str, Any]:
    """Puts resizing before the network and NMS after it, and returns the outputs by name."""
    pixels, corner, extent, hw = prepare(op, images, model.usual_preprocessing)
    network_input.replace_all_uses_with(pixels)
    input_hw, outputs = op.Shape(pixels, start=2), {"boxes": boxes, "scores": scores}
    if nms:
        times = op.Constant(value_ints=[1])
        if model.scale.usual == "pixels":  # The limits grow with the area.
            area = math.prod(model.preprocessing.wh)
            times = op.Div(op.Add(op.ReduceProd(input_hw), area - 1), area)
        outputs = select_detections(op, boxes, scores, nms, times)

    # From fractions of the input to pixels of the image.
    places = (op.Cast(op.Gather(yx, [1, 0, 1, 0]), to=FLOAT) for yx in (input_hw, corner, extent, hw))
    input_size, corner, extent, image_size = places
    fractions = op.Div(op.Sub(op.Mul(outputs["boxes"], input_size), corner), extent)
    return outputs | {"boxes": op.Mul(op.Clip(fractions, 0, 1), image_size)}
