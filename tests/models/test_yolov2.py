import math

import numpy as np
import pytest
import torch
from torchvision.ops import generalized_box_iou_loss

from detector import Targets, match_priors
from detector.errors import DetectorError
from detector.models.anchors import fit_anchors, mean_iou
from detector.models.pyramid.yolo_loss import IoUAwareYoloLoss
from detector.models.weights.darknet import darknet_tensors, load_darknet_weights
from detector.models.yolov2.head import YoloOutput, reorg
from detector.models.yolov2.loss import YoloLoss
from detector.models.yolov2.target import PRESETS, build_target
from tests.helpers import golden, model_of, normal, plain_iou, random_images, settings_of, targets_of

GOLDEN = golden("yolov2.json")
ANCHORS = [list(anchor) for anchor in settings_of("model=yolov2")["model"]["head"]["anchors"]]


@pytest.mark.parametrize("case", [0, 1])
@pytest.mark.parametrize("variant", ["classic", "darknet", "darknet_first_12800_images"])
def test_targets_losses_and_gradients_are_the_originals(case, variant):
    (height, width), expected = GOLDEN["loss"][case]["grid_hw"], GOLDEN["loss"][case][variant]
    raw = normal(3 + case, (3, height * width * 5, 25), 0.5).requires_grad_()
    output, targets = YoloOutput(raw, torch.tensor(ANCHORS), (height, width)), targets_of(GOLDEN["images"])
    loss = YoloLoss(variant.partition("_")[0])

    target = build_target(output, targets, loss.preset_name)
    assert [row.nonzero()[:, 0].tolist() for row in target.responsible] == expected["responsible"]
    assert target.ignored.sum(dim=1).tolist() == expected["ignored"]
    sums, normalizer = loss(output, targets, torch.tensor(12_799 if "first" in variant else 12_800))
    if variant == "classic":
        for name, value in sums.items():
            assert (value / normalizer).item() == pytest.approx(expected[f"{name}_loss"], rel=1e-4)
    (sum(sums.values()) / normalizer).backward()
    gradients = [part.abs().sum().item() for part in raw.grad.split([2, 2, 1, 20], dim=-1)]
    assert gradients == pytest.approx(list(expected["grad_l1"].values()), rel=1e-4, abs=5e-5)


def slow_target(raw, boxes, height, width, preset):
    """One image, one box and one slot at a time: {slot: (box number, its targets)}, and the ignored slots."""

    def around(x, y, w, h):
        return x - w / 2, y - h / 2, x + w / 2, y + h / 2

    predicted = []
    for row in range(height):
        for column in range(width):
            for anchor_w, anchor_h in ANCHORS:
                tx, ty, tw, th = raw[len(predicted)][:4]
                x, y = column + 1 / (1 + math.exp(-tx)), row + 1 / (1 + math.exp(-ty))
                predicted.append(around(x, y, anchor_w * math.exp(tw), anchor_h * math.exp(th)))
    boxes = [(x1 * width, y1 * height, x2 * width, y2 * height) for x1, y1, x2, y2 in boxes]
    best = [max((plain_iou(box, guess) for box in boxes), default=0) for guess in predicted]
    slots = {}
    for number, box in enumerate(boxes):
        x, y, w, h = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]
        column, row = min(int(x), width - 1), min(int(y), height - 1)
        centre = (column + 0.5, row + 0.5) if preset == "classic" else (x, y)
        anchor = np.argmax([plain_iou(box, around(*centre, *shape)) for shape in ANCHORS])
        slot = (row * width + column) * 5 + anchor
        weight = 1 if preset == "classic" else 2 - w * h / (width * height)
        objectness = best[slot] if preset == "classic" else plain_iou(box, predicted[slot])
        slots[slot] = number, [x - column, y - row, w / ANCHORS[anchor][0], h / ANCHORS[anchor][1], weight, objectness]
    return slots, [slot for slot, overlap in enumerate(best) if overlap > 0.6 and slot not in slots]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("height", "width"), [(13, 13), (7, 12), (11, 5)])
def test_batched_targets_equal_a_slow_loop(preset, height, width):
    images = random_images(np.random.default_rng(height), [0, 1, 9, 300])
    images.append({"boxes": [[0.2, 0.2, 0.61, 0.61], [0.2, 0.2, 0.612, 0.612]], "labels": [1, 2]})
    images.append({"boxes": [[0.98, 0.97, 1, 1], [1, 1, 1, 1], [0, 0, 0.01, 1]], "labels": [0, 1, 2]})
    raw = normal(width, (len(images), height * width * 5, 25), 0.5).requires_grad_()
    target = build_target(YoloOutput(raw, torch.tensor(ANCHORS), (height, width)), targets_of(images), preset)
    assert not any(tensor.requires_grad for tensor in target)
    values = torch.cat([target.offset, target.scale, target.box_weight[..., None], target.objectness[..., None]], -1)
    for image, entry in enumerate(images):
        slots, ignored = slow_target(raw[image].tolist(), entry["boxes"], height, width, preset)
        assert target.responsible[image].nonzero()[:, 0].tolist() == sorted(slots)
        assert target.ignored[image].nonzero()[:, 0].tolist() == ignored
        assert target.assigned[image].nonzero()[:, 0].tolist() == sorted(number for number, _ in slots.values())
        for slot, (number, expected) in slots.items():
            assert target.slot[image, number] == slot
            assert values[image, number].tolist() == pytest.approx(expected, abs=1e-4)
    assert target.assigned[4, :2].tolist() == [False, True]


def slow_loss(raw, images, height, width, preset, warming_up):
    """The table in docs/yolov2.md, one image and one slot at a time."""
    total = 0
    for image, outputs in zip(images, raw, strict=True):
        slots, ignored = slow_target(outputs.tolist(), image["boxes"], height, width, preset)
        for slot, t in enumerate(outputs):
            centre, size, objectness = t[:2].sigmoid(), t[2:4], t[4].sigmoid()
            if slot not in slots:
                total += 0 if slot in ignored else objectness**2 / 2
                if warming_up and preset == "darknet":
                    total += 0.01 * ((centre - 0.5) ** 2 + size**2).sum() / 2
                continue
            box, (x, y, w, h, weight, overlap) = slots[slot]
            scale = t.new_tensor([w, h])
            size_error = size - scale.log() if preset == "darknet" else size.exp() - scale
            total += weight * ((centre - t.new_tensor([x, y])) ** 2 + size_error**2).sum() / 2
            total += (5 if preset == "darknet" else 25) * (objectness - overlap) ** 2 / 2
            total += t[5:].exp().sum().log() - t[5 + image["labels"][box]]
    return total / len(images)


@pytest.mark.parametrize(
    ("preset", "images_seen"), [("classic", 0), ("darknet", 12_799), ("darknet", 12_800), ("darknet", None)]
)
def test_the_loss_and_every_element_of_its_gradient_equal_a_slow_loop(preset, images_seen):
    images = random_images(np.random.default_rng(0), [2, 0, 40])
    raw = normal(0, (3, 5 * 8 * 5, 25), 0.5).requires_grad_()
    found = YoloLoss(preset)(YoloOutput(raw, torch.tensor(ANCHORS), (5, 8)), targets_of(images), images_seen).total
    expected = slow_loss(raw.double(), images, 5, 8, preset, warming_up=images_seen in (0, 12_799))
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(*(torch.autograd.grad(total, raw) for total in (found, expected)), rtol=1e-4, atol=1e-5)


def test_a_mistyped_preset_is_named():
    with pytest.raises(DetectorError, match="Did you mean classic"):
        YoloLoss("clasic")


def test_reorg_is_darknets():
    output = reorg(torch.arange(96).view(1, 4, 4, 6).contiguous(memory_format=torch.channels_last))
    assert list(output.shape) == GOLDEN["reorg"]["output_shape"]
    assert output.flatten().tolist() == GOLDEN["reorg"]["output"]


def test_the_network_read_from_a_weight_file_gives_darknets_output(generated_darknet_file):
    expected, model = GOLDEN["network"], model_of("model=yolov2").eval()
    assert generated_darknet_file.stat().st_size == expected["file_bytes"]
    assert sum(parameter.numel() for parameter in model.parameters()) == 50_655_389
    assert sum(tensor.numel() for tensor in darknet_tensors(model.backbone)) == 19_831_776
    load_darknet_weights(model, generated_darknet_file)
    pixels = torch.from_numpy(255 * np.random.RandomState(6).uniform(0, 1, (1, 3, 416, 416))).float()
    with torch.no_grad():
        grid = model(pixels.permute(0, 2, 3, 1)).raw.view(13, 13, 125)
    values = [grid[row, column, channel].item() for channel, row, column in expected["channel_row_column"]]
    assert values == pytest.approx(expected["values"], rel=2e-3, abs=2e-3)
    assert grid.abs().mean().item() == pytest.approx(expected["mean_abs"], rel=2e-3)


def test_decoding_puts_a_box_in_its_cell():
    raw = torch.zeros(1, 2 * 4 * 1, 7)
    raw[0, 6] = torch.tensor([0, 0, math.log(2), 0, math.log(3), math.log(4), 0])
    head = model_of("model=yolov2", "backbone=tiny", "model.head.channels=8").head
    boxes, scores = head.decode(YoloOutput(raw, torch.tensor([[1.0, 0.5]]), (2, 4)))
    assert boxes[0, 6].tolist() == pytest.approx([1.5 / 4, 1.25 / 2, 3.5 / 4, 1.75 / 2])
    assert scores[0, 6].tolist() == pytest.approx([0.75 * 0.8, 0.75 * 0.2])


def test_an_input_size_that_the_passthrough_cannot_take_is_refused():
    with pytest.raises(DetectorError, match="multiple of 32"):
        model_of("model=yolov2", "backbone=tiny", "model.size=300")


def test_k_means_finds_planted_shapes():
    planted = np.array([[1, 1], [2, 6], [9, 4]])
    shapes = np.repeat(planted, 200, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (600, 2))
    np.testing.assert_allclose(fit_anchors(shapes, 3), planted, rtol=0.03)
    assert mean_iou(np.array([[1.0, 1], [2, 3]]), planted) == pytest.approx((1 + 0.5) / 2)
    with pytest.raises(DetectorError, match="distinct"):
        fit_anchors(planted, 4)


def test_the_fitted_loss_equals_a_loop_over_the_slots():
    anchors, boxes, labels = [(1.0, 1.5), (2.5, 2.0)], [(0.1, 0.1, 0.4, 0.6), (0.45, 0.3, 0.95, 0.9)], [2, 0]
    output = YoloOutput(normal(0, (1, 24, 8), 0.5), torch.tensor(anchors), (3, 4))
    targets = Targets.from_lists([boxes], [labels])
    loss = IoUAwareYoloLoss(slots_per_box=3, negatives_per_positive=2, coord_scale=2, class_scale=3)(output, targets)

    cells = [(column + 0.5, row + 0.5, w, h) for row in range(3) for column in range(4) for w, h in anchors]
    priors = torch.tensor([[x - w / 2, y - h / 2, x + w / 2, y + h / 2] for x, y, w, h in cells]) / torch.tensor(
        [4, 3] * 2
    )
    matches = match_priors(targets, priors, 0.5, 3)[0].tolist()
    sums, background = {"box": 0.0, "iou": 0.0, "class": 0.0}, []
    for raw, box, match in zip(
        output.raw[0], output.boxes_in_cells()[0] / torch.tensor([4, 3] * 2), matches, strict=True
    ):
        objectness = raw[4].sigmoid()
        if match < 0:
            background.append(-(1 - objectness).log())
            continue
        overlap = plain_iou(box.tolist(), boxes[match])
        sums["box"] += 2 * generalized_box_iou_loss(box, torch.tensor(boxes[match]))
        sums["iou"] -= overlap * objectness.log() + (1 - overlap) * (1 - objectness).log()
        sums["class"] -= 3 * overlap * raw[5:].softmax(dim=0)[labels[match]].log()
    assert loss.normalizer == 24 - len(background) >= 6
    sums["iou"] += sum(sorted(background, reverse=True)[: 2 * loss.normalizer])
    torch.testing.assert_close(loss.sums, sums, rtol=1e-4, atol=1e-4)
