import numpy as np
import pytest
import torch

from detector.errors import DetectorError
from detector.structures import Loss, Targets

BOX = [0.25, 0.125, 0.5, 1.0]


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_lists_of_any_kind_are_padded_with_zeros(convert):
    targets = Targets.from_lists([convert([BOX, BOX]), convert([])], [convert([4, 7]), convert([])])
    assert [tensor.dtype for tensor in targets] == [torch.float32, torch.int64, torch.bool]
    assert targets.boxes.tolist() == [[BOX] * 2 + [[0] * 4] * 6, [[0] * 4] * 8]
    assert targets.labels.tolist() == [[4, 7] + [0] * 6, [0] * 8]
    assert targets.mask.tolist() == [[True] * 2 + [False] * 6, [False] * 8]


@pytest.mark.parametrize(("count", "padded"), [(0, 8), (8, 8), (9, 16), (17, 32), (64, 64), (65, 128), (129, 192)])
def test_few_shapes_occur_and_no_box_is_dropped(count, padded):
    targets = Targets.from_lists([[BOX] * count], [[0] * count])
    assert (targets.mask.shape, targets.mask.sum()) == ((1, padded), count)


@pytest.mark.parametrize(
    ("boxes", "labels", "message"),
    [([[BOX, BOX]], [[1]], r"\[2\] boxes, but \[1\] labels"), ([[[10, 20, 90, 80]]], [[1]], "fractions.*reaches 90")],
)
def test_boxes_in_pixels_or_without_their_labels_are_refused(boxes, labels, message):
    with pytest.raises(DetectorError, match=message):
        Targets.from_lists(boxes, labels)


@pytest.mark.parametrize(("count", "total"), [(4, 2), (0, 8)])
def test_the_total_is_the_sum_of_the_terms_over_the_count(count, total):
    assert Loss({"a": torch.tensor(3.0), "b": torch.tensor(5.0)}, torch.tensor(count)).total == total
