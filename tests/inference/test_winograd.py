import pytest
import torch

from detector.inference.winograd import WinogradConvolutions


@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}], ids=str
)
@torch.no_grad()
def test_fast_convolutions_give_torchs_own_results(options):
    conv = torch.nn.Conv2d(128, 10, 3, **{"padding": 1} | options).to(memory_format=torch.channels_last)
    features = torch.randn(2, 128, 77, 90)
    with WinogradConvolutions() as mode:
        found = conv(features)
    torch.testing.assert_close(found, conv(features), atol=1e-4, rtol=1e-4)
    assert bool(mode.kernels) == (options in ({}, {"bias": False}))
