import pytest
import torch

from detector.runtime.winograd import WinogradConvolutions, fastest_convolutions


def convolution(**options):
    torch.manual_seed(0)
    return torch.nn.Conv2d(128, 130, 3, **{"padding": 1} | options).to(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}], ids=str
)
@torch.no_grad()
def test_fast_convolutions_give_torchs_own_results(options):
    conv, features = convolution(**options), torch.randn(2, 128, 33, 35)
    with WinogradConvolutions() as mode:
        found = conv(features)
    torch.testing.assert_close(found, conv(features), atol=1e-4, rtol=1e-4)
    assert bool(mode.kernels) == (options in ({}, {"bias": False}))


@pytest.mark.parametrize("shape", [(2, 128, 77, 90), (19, 128, 19, 17)], ids=["in-bands", "in-groups"])
def test_gradients_are_torchs_own_as_the_weights_change(shape):
    conv, mode = convolution(), WinogradConvolutions()
    features, weights = torch.randn(shape, requires_grad=True), torch.randn(shape[0], 130, *shape[2:])
    for _ in range(2):
        with mode:
            fast = conv(features)
        assert "_Convolution" in fast.grad_fn.name()
        found, expected = (
            (output, *torch.autograd.grad(output.mul_(2), [features, *conv.parameters()], weights))
            for output in (fast, conv(features))
        )
        for ours, torchs in zip(found, expected, strict=True):
            assert (ours - torchs).abs().max() < 1e-4 * torchs.abs().max()
        torch.nn.init.normal_(conv.weight)


@pytest.mark.parametrize(
    ("device", "precision", "threads", "chosen"),
    [
        ("cpu", torch.float32, 1, True),
        ("cpu", torch.float32, 8, True),
        ("cpu", torch.float32, 9, False),
        ("cpu", torch.bfloat16, 1, False),
        ("cuda", torch.float32, 1, False),
    ],
)
def test_it_is_chosen_for_fp32_on_a_cpu_with_few_threads(device, precision, threads, chosen, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert isinstance(fastest_convolutions(torch.device(device), precision), WinogradConvolutions) == chosen


@pytest.mark.parametrize(
    ("shape", "out_channels", "chosen"),
    [
        ((1, 128, 32, 32), 128, True),
        ((11, 128, 10, 10), 128, True),
        ((1, 127, 32, 32), 128, False),
        ((1, 128, 32, 32), 127, False),
        ((1, 128, 31, 33), 128, False),
        ((4, 128, 9, 40), 128, False),
    ],
)
def test_only_large_convolutions_are_taken_over(shape, out_channels, chosen):
    conv = torch.nn.Conv2d(shape[1], out_channels, 3, padding=1)
    with WinogradConvolutions():
        output = conv(torch.zeros(shape))
    assert (output.grad_fn.name() == "_ConvolutionBackward") == chosen
