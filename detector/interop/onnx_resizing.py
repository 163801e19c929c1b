"""`Preprocessing.prepare` in ONNX's operators, to the last level of each pixel."""

from typing import Any

from detector.preprocessing import LETTERBOX_GREY, SIZE_STEP, Preprocessing

FLOAT, INT64, DOUBLE = 1, 7, 11  # ONNX's numbers for these types.


def prepare(op: Any, images: Any, preprocessing: Preprocessing) -> tuple[Any, ...]:
    """images (B, H, W, 3) -> the input (B, 3, H, W); and as (y, x), their corner and size there, and their own."""
    hw, sides = op.Shape(images, start=1, end=3), op.Constant(value_ints=preprocessing.wh[::-1])
    inner = sides
    if preprocessing.zoom:
        inner = sides = op.Cast(op.Ceil(op.Mul(op.Cast(hw, to=DOUBLE), preprocessing.zoom)), to=INT64)
    elif preprocessing.resize != "stretch":
        inner = op.Max(op.Min(op.Div(op.Mul(hw, preprocessing.wh), op.Gather(hw, [1, 0])), sides), 1)
        if preprocessing.resize == "fit":
            sides = op.Min(op.Mul(op.Div(op.Add(inner, SIZE_STEP - 1), SIZE_STEP), SIZE_STEP), sides)
    images = _average_blocks(op, op.Cast(images, to=FLOAT), hw, inner)  # TensorRT can do nothing else with uint8.
    for axis in (0, 1):  # Runtimes move whole rows far faster than single pixels, so each axis takes its turn as rows.
        images = op.Transpose(_resize_rows(op, images, op.Gather(inner, axis)), perm=[0, 2, 3, 1])
    spare = op.Sub(sides, inner)
    before = op.Div(spare, 2) if preprocessing.resize == "letterbox" else op.Mul(spare, 0)
    pads = op.Concat([0, 0], before, [0, 0], op.Sub(spare, before), axis=0)
    return op.Pad(op.Floor(op.Add(images, 0.5)), pads, LETTERBOX_GREY), before, inner, hw


def _average_blocks(op: Any, images: Any, hw: Any, inner: Any) -> Any:
    """As `average_blocks`. Most images need none of it, and it would take a tenth of their time."""
    import onnx_ir as ir

    powers = op.Constant(value_ints=[1 << exponent for exponent in range(16)])
    block = op.ReduceMax(op.Where(op.LessOrEqual(powers, op.ReduceMin(op.Div(hw, inner))), powers, 1))
    counts = op.Div(hw, block)

    def averaged(op: Any) -> Any:
        sums = op.Slice(images, [0, 0], op.Mul(counts, block), [1, 2])
        for axis, turn in enumerate([[0, 2, 3, 1], [0, 3, 1, 2]]):  # Rows of blocks, then columns, and back again.
            shape = op.Concat(op.Shape(sums, end=1), op.Gather(counts, [axis]), block, op.Shape(sums, start=2), axis=0)
            sums = op.Transpose(op.ReduceSum(op.Reshape(sums, shape), [2], keepdims=0), perm=turn)
        # OpenCV rounds a half upwards in a block of 2 x 2, and to the even level in any other.
        means = op.Div(sums, op.Cast(op.Mul(block, block), to=FLOAT))
        return op.Round(op.Add(means, op.Mul(op.Cast(op.Equal(block, 2), to=FLOAT), 0.1)))

    branches = {"then_branch": averaged, "else_branch": lambda op: op.Identity(images)}
    graphs = {
        name: op.builder.subgraph(trace, [], [ir.val(name, ir.DataType.FLOAT)], name=name)
        for name, trace in branches.items()
    }
    return op.If(op.Greater(block, 1), **graphs)


def _resize_rows(op: Any, images: Any, new_length: Any) -> Any:
    """One axis of OpenCV's INTER_LINEAR_EXACT, whose weights are in 256ths.

    ONNX's own Resize differs from it by a level here and there, which is enough to move a score by several hundredths.
    """
    old, new = op.Cast(op.Gather(op.Shape(images), 1), to=DOUBLE), op.Cast(new_length, to=DOUBLE)
    centres = op.Mul(op.Range(0.5, new, 1), op.Reciprocal(op.Div(new, old)))
    position = op.Clip(op.Sub(centres, 0.5), 0, op.Sub(old, 1))
    neighbours = op.Floor(position), op.Ceil(position)
    weight = op.Cast(op.Div(op.Round(op.Mul(op.Sub(position, neighbours[0]), 256)), 256), to=FLOAT)
    low, high = (op.Gather(images, op.Cast(index, to=INT64), axis=1) for index in neighbours)
    return op.Add(low, op.Mul(op.Sub(high, low), op.Reshape(weight, [-1, 1, 1])))
