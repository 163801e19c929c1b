import pytest
import torch

from detector.inference.winograd import fast_convolutions


@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}], ids=str
)
@torch.inference_mode()
def test_fast_convolutions_give_torchs_own_results(options):
    conv = torch.nn.Conv2d(64, 10, 3, **{"padding": 1} | options).to(memory_format=torch.channels_last)
    features = torch.randn(1, 64, 38, 45)
    with fast_convolutions(torch.device("cpu")):
        found = conv(features)
    torch.testing.assert_close(found, conv(features), atol=1e-4, rtol=1e-4)
