"""Choosing a device, and the precision that suits it."""

import torch

from detector.errors import DetectorError
from detector.ranges import Precision
from detector.runtime.gpus import machine_has_gpu, require_cuda, require_kernels
from detector.runtime.ranks import current_process

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | int = "auto") -> torch.device:
    """Returns the named device. `cuda` with no number is the GPU that belongs to this process of the job.

    `auto` is the CPU only where there is no GPU. A GPU that torch cannot use is an error.
    """
    if name == "auto":
        name = "cuda" if machine_has_gpu() else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdecimal()):
        raise DetectorError(f"The device must be auto, cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cpu":
        return torch.device("cpu")
    require_cuda()
    count = torch.cuda.device_count()
    # A scheduler may show each process only its own GPU. If ranks really share one, `process_group` refuses them.
    index = int(number) if number else current_process().local_rank % count
    if index >= count:
        raise DetectorError(f"The device cuda:{index} was asked for, but torch sees {count} GPUs.")
    device = torch.device("cuda", index)
    require_kernels(device)
    torch.cuda.set_device(device)
    return device


def choose_precision(device: torch.device, name: Precision = "auto") -> torch.dtype:
    """`auto` is bf16 where the hardware has instructions for it, else fp16 on tensor cores, else fp32."""
    if name != "auto":
        return PRECISIONS[name]
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    # Other processors emulate bf16, several times slower than fp32.
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    # Each weight is used once a pass, so the cache of casts saves nothing, and CUDA graphs forbid it.
    mixed = precision != torch.float32
    return torch.autocast(device.type, precision if mixed else None, enabled=mixed, cache_enabled=False)
