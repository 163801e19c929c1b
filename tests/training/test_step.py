import copy
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detector.runtime.ranks import process_group
from detector.structures import Batch
from detector.training.ema import EMA
from detector.training.step import INITIAL_LOSS_SCALE
from tests.helpers import (
    PROCESSES,
    exit_code,
    free_port,
    model_of,
    rank_environment,
)
from tests.training.steps import MODELS, SGD, batch_of, step_of


@pytest.mark.parametrize("clip_norm", [None, 0.5])
@pytest.mark.parametrize("name", MODELS)
def test_steps_equal_the_textbook_loop(name, clip_norm):
    step = step_of(name, replace(SGD, decay_everything=True), clip_norm=clip_norm)
    model, (images, targets, _) = copy.deepcopy(step.model), batch_of(slice(5))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4), []
    for _ in range(2):
        step([Batch(images, targets)])
        progress = {"images_seen": 0} if name == "yolov2" else {}
        sums, normalizer = step.loss(model(images), targets, **progress)
        losses.append(sum(sums.values()) / normalizer)
        optimizer.zero_grad()
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm or np.inf)
        optimizer.step()
    torch.testing.assert_close(step.model.state_dict(), model.state_dict(), atol=1e-4, rtol=1e-3)
    assert sum(step.read_losses().values()) == pytest.approx(sum(losses).item() / 2, rel=1e-4)


def gradients_after(step, micro_batches):
    """After one step of SGD, its momentum is the gradient."""
    step(micro_batches)
    return [state["momentum_buffer"] for state in step.optimizer.state.values()]


def run_rank(name, rank, port, path):
    os.environ.update(rank_environment(rank, 2, port))
    with process_group(torch.device("cpu")):
        micro_batches = (
            [batch_of(slice(3, 4)), batch_of(slice(4, 5))] if rank else [batch_of(slice(2)), batch_of(slice(2, 3))]
        )
        torch.save(gradients_after(step_of(name, frozen_statistics=True), micro_batches), path)


@pytest.mark.parametrize("name", MODELS)
def test_micro_batches_and_ranks_give_the_whole_batchs_gradients_though_one_has_no_boxes(name, tmp_path):
    whole = gradients_after(step_of(name, frozen_statistics=True), [batch_of(slice(5))])
    accumulated = gradients_after(step_of(name, frozen_statistics=True), [batch_of(slice(3)), batch_of(slice(3, 5))])
    torch.testing.assert_close(accumulated, whole, atol=1e-6, rtol=1e-4)
    port = free_port()
    ranks = [PROCESSES.Process(target=run_rank, args=(name, rank, port, tmp_path / str(rank))) for rank in range(2)]
    for process in ranks:
        process.start()
    for rank, process in enumerate(ranks):
        assert exit_code(process) == 0
        torch.testing.assert_close(torch.load(tmp_path / str(rank)), whole, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_step_that_is_not_finite_leaves_no_trace(optimizer):
    recipe = replace(SGD, optimizer=optimizer)
    clean, troubled, batch = step_of("yolov2", recipe), step_of("yolov2", recipe), batch_of(slice(5))
    for _ in range(2):
        troubled([batch._replace(images=batch.images * torch.nan)])
        assert troubled.bad_streak == 1
        troubled([batch])
        clean([batch])
    for name, value in clean.model.state_dict().items():
        assert "num_batches" in name or torch.equal(troubled.model.state_dict()[name], value)
    assert (troubled.bad_streak, troubled.read_losses()) == (0, clean.read_losses())


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_gives_nearly_the_same_gradients(precision):
    exact, mixed = (
        gradients_after(step_of("yolov2", precision=p), [batch_of(slice(5))]) for p in (torch.float32, precision)
    )
    exact, mixed = (torch.cat([tensor.flatten() for tensor in tensors]) for tensors in (exact, mixed))
    assert (exact - mixed).norm() < (0.4 if precision == torch.bfloat16 else 0.15) * exact.norm()


def test_fp16_lowers_its_scale_until_gradients_fit():
    step = step_of("yolov2", precision=torch.float16)
    step.loss_scale.fill_(2.0**22)
    for _ in range(12):
        step([batch_of(slice(5))])
    assert 0 < step.good_steps < 12
    assert INITIAL_LOSS_SCALE < step.loss_scale < 2.0**22
    assert all(parameter.isfinite().all() for parameter in step.model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_the_compiled_step_equals_the_eager_one_and_more_boxes_recompile_nothing(name, monkeypatch):
    # Building Inductor's kernels takes minutes on a CPU, so by default the traced graphs run without them.
    backend = os.environ.get("DETECTOR_TEST_COMPILER", "aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch._dynamo.reset()
    eager, compiled = step_of(name), step_of(name, compile=True)
    for number, counts in enumerate([(3, 1, 8, 0, 0), (40, 1, 2, 3, 4)]):
        batch = batch_of(slice(5), counts)
        batch.targets.boxes[..., 2:] += 0.2 * batch.targets.mask[..., None]  # Small boxes tie between priors.
        for step in (eager, compiled):
            step.set_lr(0)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = gradients_after(compiled, [batch])
        torch.testing.assert_close(found, gradients_after(eager, [batch]), atol=2e-3, rtol=1e-2)
    assert compiled.read_losses() == pytest.approx(eager.read_losses(), rel=1e-4)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # Indexing has a data-dependent shape only with a mask.
        if operator != torch.ops.aten.index.Tensor or any(i is not None and i.dtype == torch.bool for i in args[1]):
            self.seen.add(operator)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("name", MODELS)
def test_a_whole_step_reads_nothing_back_and_sends_nothing_over(name, optimizer):
    """What capturing it as a CUDA graph needs."""
    step = step_of(name, replace(SGD, optimizer=optimizer), clip_norm=1.0)
    step(micro_batches := [batch_of(slice(5))])
    with Operators() as operators:
        step(micro_batches)
    unsafe = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert any("_fused_" in str(operator) for operator in operators.seen)
    assert not [op for op in operators.seen if unsafe & set(op.tags) or "lift_fresh" in str(op)]


def test_the_ema_follows_weights_and_statistics():
    model = model_of("experiment=demo")
    average, before = EMA(model, 0.9), copy.deepcopy(model.state_dict())
    for value in model.state_dict().values():
        value += 1
    average.update(step=1000)
    for name, value in average.model.state_dict().items():
        if value.is_floating_point():
            torch.testing.assert_close(value, before[name] + 0.1)
