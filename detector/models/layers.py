"""Layers that backbones and heads share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

NEVER = -1e4  # A logit that a softmax gives no share. With -inf, gradients would not be finite.


class DarknetConv(nn.Sequential):
    """Darknet's building block: a convolution, BatchNorm and a leaky ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int, stride: int = 1, padding: int | None = None
    ) -> None:
        super().__init__()
        padding = kernel // 2 if padding is None else padding
        self.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.activation: nn.Module = nn.LeakyReLU(0.1, inplace=True)


def reorg(features: Tensor, stride: int = 2) -> Tensor:
    """Folds a feature map, at stride 2 to half its height and width and four times its channels, in Darknet's order.

    This is not `pixel_unshuffle`. Darknet first reads the map's memory as if it had a quarter of the channels and
    twice the height and width, and its published weights depend on that.
    """
    batch, channels, height, width = features.shape
    phases = features.reshape(batch, channels // stride**2, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
    return phases.reshape(batch, stride**2 * channels, height // stride, width // stride)


class RescalableConv(nn.Conv2d):
    """Marks a convolution that `rescale_activations` may scale: one before a ReLU, with no normalisation."""


@contextmanager
def buffers_restored(model: nn.Module) -> Iterator[None]:
    """Lets a model run in training mode and leave no mark on its BatchNorm statistics."""
    saved = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(model.buffers(), saved, strict=True):
            buffer.copy_(value)


@torch.no_grad()
def rescale_activations(model: nn.Module, images: Tensor) -> None:
    """Scales each RescalableConv so that its output, after the ReLU, has an RMS of 1 on `images`.

    This is not in the paper. SSD's later feature maps start up to 200 times weaker than its first, which alone is
    normalised, so without it a short run learns only small objects.
    """

    def rescale(conv: nn.Module, _: object, output: Tensor) -> Tensor:
        rms = output.relu().square().mean().sqrt().item()
        factor = 1 / rms if rms > 0 else 1.0
        for parameter in conv.parameters():
            parameter.mul_(factor)
        return output * factor

    hooks = [conv.register_forward_hook(rescale) for conv in model.modules() if isinstance(conv, RescalableConv)]
    if hooks:
        with buffers_restored(model):
            model(images)
    for hook in hooks:
        hook.remove()
