"""Choosing a device, and the precision that suits it."""

from typing import Literal

import torch

from detector.errors import DetectorError, require_choice
from detector.runtime.ranks import current_process

Precision = Literal["auto", "fp32", "bf16", "fp16"]
PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | int = "auto") -> torch.device:
    """`cuda` with no number is the GPU that belongs to this process of the job."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdigit()):
        raise DetectorError(f"The device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    # A scheduler may show each process only its own GPU.
    device = torch.device("cuda", int(number) if number else current_process().local_rank if count > 1 else 0)
    if device.index >= count:
        raise DetectorError(f"The device {device} was asked for, but torch sees {count} GPUs.")
    torch.cuda.set_device(device)
    return device


def training_precision(device: torch.device, name: str = "auto") -> torch.dtype:
    """bf16 where the hardware has instructions for it; else fp16 on tensor cores; else fp32."""
    require_choice("trainer.precision", name, ["auto", *PRECISIONS])
    if name != "auto":
        return PRECISIONS[name]
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    # Other processors emulate bf16, several times slower than fp32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def inference_precision(device: torch.device, name: Precision = "auto") -> torch.dtype:
    return training_precision(device, name) if device.type == "cuda" or name != "auto" else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    # Each weight is used once a pass, so the cache of casts saves nothing, and CUDA graphs forbid it.
    mixed = precision != torch.float32
    return torch.autocast(device.type, precision if mixed else None, enabled=mixed, cache_enabled=False)
