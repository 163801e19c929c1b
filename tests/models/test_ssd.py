import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import box_convert, box_iou, generalized_box_iou_loss

from detector.errors import DetectorError
from detector.models.pyramid.loss import IoUAwareLoss
from detector.models.ssd.head import L2Norm, SSDOutput
from detector.models.ssd.loss import MultiBoxLoss
from detector.models.ssd.matching import UNMATCHED, match_priors
from detector.models.ssd.priors import PriorBox, decode, encode
from detector.settings.parts import build
from tests.helpers import golden, model_of, normal, plain_iou, random_images, settings_of, targets_of

GOLDEN = golden("ssd300.json")


def prior_box(*overrides):
    return build(settings_of(*overrides)["model"]["head"]["priors"])


PRIORS = PriorBox().generate()
PRIORS_XYXY = box_convert(PRIORS, "cxcywh", "xyxy")


@pytest.mark.parametrize("kind", ["clipped", "unclipped"])
def test_priors_are_the_originals(kind):
    priors, expected = PriorBox(clip=kind == "clipped").generate(), GOLDEN["priors"]
    assert len(priors) == expected["count"]
    np.testing.assert_allclose(priors[expected["rows"]], expected[kind], rtol=1e-4)
    np.testing.assert_allclose(priors.double().sum(dim=0), expected[f"{kind}_column_sums"], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "data", "first", "low"),
    [("ssd300", "voc", 10, 20), ("ssd300", "coco", 7, 15), ("ssd512", "voc", 7, 15), ("ssd512", "coco", 4, 10)],
)
def test_prior_sizes_follow_the_papers_rule(model, data, first, low):
    priors = prior_box(f"model={model}", f"data={data}")
    maps = len(priors.feature_maps)
    percents = [first, *(low + number * ((90 - low) // (maps - 2)) for number in range(maps))]
    sizes = [priors.image_size * percent / 100 for percent in percents]
    assert priors.min_sizes == pytest.approx(sizes[:-1])
    assert priors.max_sizes == pytest.approx(sizes[1:])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"variances": (0.1, 0)}, "positive"), ({"min_sizes": [0] * 6}, "positive"), ({"steps": [8, 16]}, "one entry")],
)
def test_unsound_priors_are_refused(change, message):
    with pytest.raises(DetectorError, match=message):
        PriorBox(**change)


def test_a_network_with_another_number_of_maps_is_refused():
    with pytest.raises(DetectorError, match="gives 2 feature maps"):
        PriorBox().generate([38, 19])


def test_matches_losses_and_gradients_are_the_originals():
    expected = GOLDEN["loss"]
    targets = targets_of(expected["images"])
    for image, matches in enumerate(match_priors(targets, PRIORS_XYXY, 0.5)):
        positives = (matches != UNMATCHED).nonzero()[:, 0]
        assert positives.tolist() == expected["positive_priors"][image]
        assert (targets.labels[image, matches[positives]] + 1).tolist() == expected["positive_classes"][image]
        first = encode(targets.boxes[image, matches[positives]], PRIORS[positives])[0]
        assert first.tolist() == pytest.approx(expected["first_positive_offsets"][image], rel=1e-4)

    offsets, logits = normal(1, (3, 8732, 4)).requires_grad_(), normal(2, (3, 8732, 21), 2).requires_grad_()
    sums, normalizer = MultiBoxLoss()(SSDOutput(offsets, logits, PRIORS), targets)
    (sum(sums.values()) / normalizer).backward()
    found = {f"{name}_loss": (value / normalizer).item() for name, value in sums.items()}
    found |= {"offsets_grad_l1": offsets.grad.abs().sum().item(), "logits_grad_l1": logits.grad.abs().sum().item()}
    assert found == pytest.approx({name: expected[name] for name in found}, rel=1e-4)


def caffe_matches(boxes, priors, per_box):
    """Priors are handed out one at a time, the best remaining pair first."""
    if not boxes:
        return [UNMATCHED] * len(priors)
    overlaps = box_iou(torch.tensor(boxes).double(), priors).numpy()
    thresholds = np.array([min(max(sorted(row)[-per_box], 0.1), 0.5) if per_box else 0.5 for row in overlaps])
    reached = np.where(overlaps >= thresholds[:, None], overlaps, 0)
    matches = [column.argmax() if column.any() else UNMATCHED for column in reached.T]
    for _ in boxes:
        box, prior = np.unravel_index(overlaps.argmax(), overlaps.shape)
        matches[prior] = box
        overlaps[box], overlaps[:, prior] = -1, -1
    return matches


@pytest.mark.parametrize(("seed", "per_box"), [(0, None), (1, None), (2, None), (3, 16)])
def test_batched_matching_equals_caffes_loop(seed, per_box):
    rng = np.random.default_rng(seed)
    # A small box ties with every equal prior that holds it, so the priors' sizes are made to differ a little.
    priors = PRIORS.double() * torch.from_numpy(rng.uniform(0.999, 1.001, PRIORS.shape))
    priors = box_convert(priors, "cxcywh", "xyxy")
    images = random_images(rng, [0, 1, 7, 40, 300])
    images.append({"boxes": [[0.5, 0.5, 0.52, 0.52], [0.501, 0.5, 0.522, 0.521]] * 3, "labels": [0] * 6})
    images.append({"boxes": [[0.97, 0.9, 1, 1], [0, 0, 1, 1], [0, 0.98, 0.3, 1]], "labels": [0] * 3})
    targets = targets_of(images)
    found = match_priors(targets._replace(boxes=targets.boxes.double()), priors, 0.5, per_box)
    for image, matches in zip(images, found, strict=True):
        assert matches.tolist() == caffe_matches(image["boxes"], priors, per_box)


def slow_loss(offsets, logits, priors, images, per_box, alpha):
    """The paper's equations 1 to 3, one image and one prior at a time."""
    localization = confidence = positives = 0
    for image, own_offsets, own_logits in zip(images, offsets, logits, strict=True):
        matches = caffe_matches(image["boxes"], box_convert(priors, "cxcywh", "xyxy"), per_box)
        log_probabilities = (own_logits.exp() / own_logits.exp().sum(dim=1, keepdim=True)).log()
        matched = [(prior, box) for prior, box in enumerate(matches) if box != UNMATCHED]
        for prior, box in matched:
            (x1, y1, x2, y2), (x, y, w, h) = image["boxes"][box], priors[prior].tolist()
            wanted = [((x1 + x2) / 2 - x) / w / 0.1, ((y1 + y2) / 2 - y) / h / 0.1]
            wanted += [math.log((x2 - x1) / w) / 0.2, math.log((y2 - y1) / h) / 0.2]
            for error in (own_offsets[prior] - torch.tensor(wanted, dtype=torch.float64)).abs():
                localization += error**2 / 2 if error < 1 else error - 0.5
            confidence -= log_probabilities[prior, image["labels"][box] + 1]
        background = log_probabilities[:, 0].tolist()
        negatives = sorted((prior for prior, box in enumerate(matches) if box == UNMATCHED), key=background.__getitem__)
        confidence -= log_probabilities[negatives[: 3 * max(len(matched), 1)], 0].sum()
        positives += len(matched)
    return (confidence + alpha * localization) / positives


@pytest.mark.parametrize(
    ("per_box", "alpha", "maps"), [(None, 1.0, None), (16, 2.5, None), (16, 1.0, [3, 2, 1, 1, 1, 1])]
)
def test_the_loss_and_every_element_of_its_gradients_equal_a_slow_loop(per_box, alpha, maps):
    """With the small maps an image has fewer negatives than it wants."""
    rng = np.random.default_rng(0)
    priors = PriorBox().generate(maps)
    priors *= torch.from_numpy(rng.uniform(0.99, 1.01, priors.shape))  # So that no two priors tie for a box.
    images = random_images(rng, [3, 0, 12])
    inputs = normal(1, (3, len(priors), 4)).requires_grad_(), normal(2, (3, len(priors), 21), 2).requires_grad_()
    loss = MultiBoxLoss(priors_per_box=per_box, localization_weight=alpha)
    found = loss(SSDOutput(*inputs, priors), targets_of(images)).total
    expected = slow_loss(*(tensor.double() for tensor in (*inputs, priors)), images, per_box, alpha)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(total, inputs) for total in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-7)


def test_of_two_boxes_that_want_one_prior_the_loser_takes_its_next_best():
    priors = torch.tensor([[0, 0, 0.4, 0.4], [0, 0, 0.8, 0.8], [0.9, 0.9, 1, 1]])
    targets = targets_of([{"boxes": [[0, 0, 0.3, 0.3], [0, 0, 0.39, 0.39]], "labels": [0, 0]}])
    assert match_priors(targets, priors, 0.5).tolist() == [[1, 0, UNMATCHED]]


@pytest.mark.parametrize(("per_box", "expected"), [(None, 1), (3, 3), (99, 4)])
def test_a_box_takes_more_priors_but_none_that_hardly_sees_it(per_box, expected):
    priors = torch.tensor([[0, 0, 0.1, 0.1 / overlap] for overlap in (0.6, 0.4, 0.3, 0.15, 0.05)])
    targets = targets_of([{"boxes": [[0, 0, 0.1, 0.1]], "labels": [0]}, {"boxes": [], "labels": []}])
    matches = match_priors(targets, priors, 0.5, per_box).tolist()
    assert matches == [[0] * expected + [UNMATCHED] * (5 - expected), [UNMATCHED] * 5]


def test_images_with_no_boxes_teach_their_three_hardest_negatives():
    logits = normal(0, (2, 8732, 5)).requires_grad_()
    output = SSDOutput(normal(1, (2, 8732, 4)), logits, PRIORS)
    sums, normalizer = MultiBoxLoss()(output, targets_of(random_images(np.random.default_rng(0), [0, 0])))
    hardest = (-logits.log_softmax(dim=-1)[..., 0]).topk(3).values.sum()
    assert (sums["localization"], normalizer) == (0, 0)
    assert sums["confidence"].item() == pytest.approx(hardest.item())


def test_tied_negatives_are_still_three_a_positive():
    positive = torch.arange(100)[None] < 4
    assert MultiBoxLoss().hard_negatives(torch.ones(1, 100), positive).nonzero()[:, 1].tolist() == [*range(4, 16)]


@pytest.mark.parametrize(("positives", "expected"), [(0, 20), (6, 20), (7, 21), (90, 10)])
def test_min_negatives_is_a_floor_under_three_a_positive(positives, expected):
    positive, errors = torch.arange(100)[None] < positives, torch.arange(100.0)[None]
    mined = MultiBoxLoss(min_negatives=20).hard_negatives(errors, positive)
    assert mined.nonzero()[:, 1].tolist() == [*range(100 - expected, 100)]


def test_decoding_undoes_encoding():
    boxes = torch.tensor(random_images(np.random.default_rng(0), [8732])[0]["boxes"])
    offsets = encode(boxes[None], PRIORS)
    torch.testing.assert_close(decode(offsets, PRIORS)[0], boxes)


def test_l2_norm_survives_half_precision():
    normalized = L2Norm(4, 20)(torch.full((1, 4, 1, 1), 500, dtype=torch.float16))
    assert normalized.flatten().tolist() == pytest.approx([10] * 4)


def test_the_network_has_the_papers_size():
    assert sum(parameter.numel() for parameter in model_of("model=ssd300").parameters()) == 26_285_486


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        (["model=ssd512"], 24_564),
        (["backbone=resnet50"], 8732),
        (["backbone=mobilenetv3"], 8732),
        (["backbone=tiny", "model.size=384"], 4 * 48**2 + 6 * (24**2 + 12**2 + 6**2) + 4 * (4**2 + 2**2)),
    ],
)
def test_priors_follow_the_real_feature_maps(overrides, count):
    model = model_of(*overrides).eval().to("meta")
    size = model.preprocessing.size
    output = model(torch.zeros(1, size, size, 3, device="meta"))
    assert output.logits.shape == (1, count, 21)
    assert output.priors_cxcywh.shape == (count, 4)


def test_each_prior_gets_the_outputs_of_its_own_cell_and_shape():
    head = model_of("experiment=demo").head
    seen = []
    for predictor in head.predictors:
        predictor.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    channels = [predictor.in_channels for predictor in head.predictors]
    output = head([normal(0, (1, channels[0], 16, 16)), normal(1, (1, channels[1], 8, 8))])
    expected = [
        outputs
        for values in seen
        for row in range(values.shape[1])
        for column in range(values.shape[2])
        for outputs in values[:, row, column].split(25)
    ]
    assert torch.equal(torch.cat([output.offsets, output.logits], dim=-1)[0], torch.stack(expected))


def test_cells_of_other_maps_are_spread_evenly():
    priors = PriorBox().generate([16, 8, 4, 2, 1, 1])
    assert priors[0].tolist() == pytest.approx([1 / 32, 1 / 32, 0.1, 0.1])
    assert priors[-1, :2].tolist() == [0.5, 0.5]


def test_the_iou_aware_loss_prior_by_prior():
    priors = PriorBox().generate()[-190:]
    targets = targets_of(random_images(np.random.default_rng(3), [4], classes=3))
    offsets, logits = normal(0, (1, 190, 4)), normal(1, (1, 190, 4))
    found = IoUAwareLoss(negatives_per_positive=190)(SSDOutput(offsets, logits, priors), targets)
    localization = confidence = 0
    for n, match in enumerate(match_priors(targets, box_convert(priors, "cxcywh", "xyxy"), 0.5)[0]):
        wanted = torch.tensor([1.0, 0, 0, 0])
        if match != UNMATCHED:
            box, truth = decode(offsets[0, n], priors[n]), targets.boxes[0, match]
            localization += F.smooth_l1_loss(offsets[0, n], encode(truth, priors[n]), reduction="sum") / 4
            localization += 2 * generalized_box_iou_loss(box, truth)
            wanted[targets.labels[0, match] + 1] = overlap = plain_iou(box, truth)
            wanted[0] -= overlap
        confidence += F.cross_entropy(logits[0, n], wanted)
    torch.testing.assert_close(found.sums, {"localization": localization, "confidence": confidence})


def test_the_loss_learns_what_its_assigner_matches():
    def first_three(targets, priors, threshold, per_box):
        return torch.where(torch.arange(len(priors)) < 3, 0, -1)[None]

    priors = prior_box().generate()
    output = SSDOutput(torch.zeros(1, len(priors), 4), torch.zeros(1, len(priors), 3), priors)
    loss = MultiBoxLoss(assigner=first_three)(output, targets_of([{"boxes": [[0.2, 0.2, 0.8, 0.8]], "labels": [1]}]))
    assert (loss.normalizer, loss.sums["confidence"]) == (3, pytest.approx((3 + 9) * np.log(3)))
