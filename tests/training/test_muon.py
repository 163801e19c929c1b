import copy

import pytest
import torch

from detector.training.muon import orthogonalized
from detector.training.recipe import Recipe
from tests.helpers import model_of, normal


@pytest.mark.parametrize("shape", [(24, 200), (200, 24), (24, 24)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape):
    left, _, right = torch.linalg.svd(normal(0, shape), full_matrices=False)
    found = left.T @ orthogonalized(left * torch.logspace(3, 1, 24) @ right) @ right.T
    torch.testing.assert_close(found, found.diag().diag(), atol=2e-3, rtol=0)
    assert 0.65 < found.diag().min() < found.diag().max() < 1.25


def test_no_gradient_gives_no_step():
    assert not orthogonalized(torch.zeros(4, 9)).any()


def test_steps_equal_torchs_muon_on_hidden_convolutions_and_its_adamw_on_the_rest():
    model = model_of("experiment=demo", "model=yolov2").place(torch.device("cpu"))
    ours = Recipe(batch_size=1, lr=0.01, steps=1, optimizer="muon", weight_decay=0.5).build_optimizer(model)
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
