import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detector.settings.parts import build
from detector.training import muon
from tests.helpers import model_of, normal, settings_of

MATMULS = ("mm", "bmm", "addmm", "baddbmm")
MUON = build(settings_of("recipe=fast", "recipe.lr=0.01", "recipe.weight_decay=0.5")["recipe"])


def orthogonalized(matrix, for_gpu):
    muon.orthogonalize_([result := matrix.clone()], for_gpu)
    return result


def exactly_orthogonalized(tensor):
    """Applies the polynomial to the singular values themselves."""
    left, values, right = torch.linalg.svd(tensor.flatten(1).double(), full_matrices=False)
    values /= values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).reshape(tensor.shape).float()


def gradient_like(seed, shape):
    """Like a real gradient, it has singular values that span three orders of magnitude."""
    left, values, right = torch.linalg.svd(normal(seed, shape).flatten(1), full_matrices=False)
    return (left * torch.arange(1, len(values) + 1) ** -1.5 @ right).reshape(shape)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


class RoundedMatmuls(TorchDispatchMode):
    """Rounds the fp32 factors of every matrix product to fewer bits of mantissa, as tensor cores do."""

    def __init__(self, bits):
        super().__init__()
        self.dropped = 23 - bits

    def rounded(self, factor):
        if factor.dtype != torch.float32:
            return factor
        bits = factor.view(torch.int32) + (1 << self.dropped - 1)
        return (bits >> self.dropped << self.dropped).view(torch.float32)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket.__name__ in MATMULS:
            args = (*args[:-2], *map(self.rounded, args[-2:]))
        return operator(*args, **kwargs or {})


class Operators(TorchDispatchMode):
    """Counts the operators that do work, which views do not. Matrix products are left undone, to save time."""

    def __init__(self):
        super().__init__()
        self.count, self.product_types = 0, set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # A GPU fuses a `_foreach_` call only if its tensors are dense and laid out alike. Muon's copies are not.
        self.count += len(args[0]) if operator.overloadpacket.__name__ == "_foreach_copy_" else not operator.is_view
        if operator.overloadpacket.__name__ in MATMULS:
            self.product_types.add(args[-1].dtype)
            return args[-1].new_zeros(*args[-2].shape[:-1], args[-1].shape[-1])
        return operator(*args, **kwargs or {})


def choose_path(monkeypatch, for_gpu):
    """Makes the optimizer take a GPU's path or a CPU's, whatever its device."""
    orthogonalize_ = muon.orthogonalize_
    monkeypatch.setattr(muon, "orthogonalize_", lambda tensors, **_: orthogonalize_(tensors, for_gpu))


@pytest.fixture
def set_matmul_precision():
    before = torch.get_float32_matmul_precision()
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("for_gpu", [False, True])
@pytest.mark.parametrize("shape", [(24, 200), (200, 24), (24, 24)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape, for_gpu):
    left, _, right = torch.linalg.svd(normal(0, shape), full_matrices=False)
    found = left.T @ orthogonalized(left * torch.logspace(3, 1, 24) @ right, for_gpu) @ right.T
    torch.testing.assert_close(found, found.diag().diag(), atol=1e-2 if for_gpu else 2e-3, rtol=0)
    assert 0.65 < found.diag().min() < found.diag().max() < 1.25


@pytest.mark.parametrize("for_gpu", [False, True])
def test_no_gradient_gives_no_step(for_gpu):
    assert not orthogonalized(torch.zeros(4, 9), for_gpu).any()


@pytest.mark.parametrize("for_gpu", [False, True])
def test_tensors_of_any_shape_layout_and_scale_do_not_disturb_each_other_in_a_batch(for_gpu):
    shapes = [(24, 8, 3, 3), (24, 8, 3, 3), (72, 24, 1, 1), (64, 3, 3, 3), (40, 5, 3, 2), (130, 140), (24, 72)]
    tensors = [gradient_like(seed, shape) * 100.0 ** (seed - 3) for seed, shape in enumerate(shapes)]
    tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    expected = [exactly_orthogonalized(tensor) for tensor in tensors]
    muon.orthogonalize_(tensors, for_gpu)
    assert max(map(error, tensors, expected)) < (0.02 if for_gpu else 0.005)


@pytest.mark.parametrize("for_gpu", [False, True])
@pytest.mark.parametrize(("precision", "bits", "tolerance"), [("high", 10, 0.02), ("medium", 7, 0.1)])
def test_updates_stay_right_when_torch_may_round_matmuls(precision, bits, tolerance, for_gpu, set_matmul_precision):
    gradient = gradient_like(0, (128, 576))
    expected = exactly_orthogonalized(gradient)
    set_matmul_precision(precision)  # Few processors act on it, so the rounding is done here.
    with RoundedMatmuls(bits):
        assert error(orthogonalized(gradient, for_gpu), expected) < tolerance
        # The same rounding ruins the form that needs true fp32.
        assert not error(muon.newton_schulz_on_gram(gradient[None] / gradient.norm())[0], expected) < 2 * tolerance


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_on_a_gpu_a_step_of_ssd300_takes_few_operators_and_multiplies_in_half_precision(recipe, monkeypatch):
    choose_path(monkeypatch, for_gpu=True)
    optimizer = MUON.build_optimizer(model_of("model=ssd300", f"recipe={recipe}").place(torch.device("cpu")))
    vars(optimizer).update(grad_scale=torch.tensor(1.0), found_inf=torch.tensor(0.0))
    for _ in range(2):  # The first step also makes the state.
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.ones_like(parameter)
        with Operators() as operators:
            optimizer.step()
    assert operators.count < 150
    assert operators.product_types == {torch.float16}


@pytest.mark.parametrize("for_gpu", [False, True])
@pytest.mark.parametrize(("bad", "scale"), [(torch.nan, torch.nan), (torch.inf, torch.inf), (-torch.inf, 0.5)])
def test_a_bad_step_changes_neither_weights_nor_momentum(bad, scale, for_gpu, monkeypatch):
    choose_path(monkeypatch, for_gpu)
    weight = normal(0, (8, 4, 3, 3))
    optimizer = muon.Muon([{"params": [weight], "orthogonal": True}], torch.tensor(0.1), fused=True)
    vars(optimizer).update(grad_scale=torch.tensor(1.0), found_inf=torch.tensor(0.0))
    weight.grad = normal(1, weight.shape)
    optimizer.step()
    before = copy.deepcopy((weight, optimizer.state[weight]))
    vars(optimizer).update(grad_scale=torch.tensor(scale), found_inf=torch.tensor(1.0))
    weight.grad = normal(2, weight.shape).index_fill(0, torch.tensor(3), bad)
    optimizer.step()
    torch.testing.assert_close((weight, optimizer.state[weight]), before, rtol=0, atol=0)


def test_steps_equal_torchs_muon_on_hidden_convolutions_and_its_adamw_on_the_rest():
    model = model_of("experiment=demo", "model=yolov2").place(torch.device("cpu"))
    ours = MUON.build_optimizer(model)
    vars(ours).update(grad_scale=torch.tensor(4.0), found_inf=torch.tensor(0.0))
    layers = model.head.merge.conv.weight, model.head.predictor.weight, model.head.predictor.bias
    starts = [layer.detach().reshape(len(layer), -1).clone() for layer in layers]
    hidden, predictor, bias = theirs = copy.deepcopy(starts)
    peers = [
        torch.optim.Muon([hidden], 0.01, weight_decay=0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([{"params": [predictor]}, {"params": [bias], "weight_decay": 0}], 0.01, weight_decay=0.5),
    ]
    for seed in range(3):
        for layer, peer_layer in zip(layers, theirs, strict=True):
            peer_layer.grad = normal(seed, peer_layer.shape, scale=1 + seed)
            layer.grad = torch.empty_like(layer).copy_(4 * peer_layer.grad.view(layer.shape))
        for optimizer in (ours, *peers):
            optimizer.step()
    # torch's Muon works in bf16.
    for layer, peer_layer, start, tolerance in zip(layers, theirs, starts, (0.03, 1e-4, 1e-4), strict=True):
        assert (layer.reshape(start.shape) - peer_layer).norm() < tolerance * (peer_layer - start).norm()


def test_steps_can_follow_the_size_of_the_weights():
    start, gradient = torch.randn(2, 16, 8, 3, 3, generator=torch.Generator().manual_seed(0))
    steps = {}
    for rms, usual in [(0.1, None), (0.1, 0.1), (0.3, 0.1), (0, 0.1)]:
        weight = torch.nn.Parameter(start * rms / start.square().mean().sqrt())
        optimizer = muon.Muon(
            [{"params": [weight], "orthogonal": True, "weight_decay": 0}], torch.tensor(0.01), fused=True
        )
        vars(optimizer).update(
            relative={weight}, usual_rms=usual, grad_scale=torch.tensor(1.0), found_inf=torch.tensor(0.0)
        )
        before, weight.grad = weight.detach().clone(), gradient.clone()
        optimizer.step()
        steps[rms, usual] = (weight - before).norm().item()
    assert [step / steps[0.1, None] for step in steps.values()] == pytest.approx([1, 1, 3, 0.25], rel=1e-3)
