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


@pytest.mark.parametrize(("device", "precision"), [("cpu", torch.bfloat16), ("cuda", torch.float32)])
def test_it_is_for_fp32_on_a_cpu_alone(device, precision):
    assert not isinstance(fastest_convolutions(torch.device(device), precision), WinogradConvolutions)
