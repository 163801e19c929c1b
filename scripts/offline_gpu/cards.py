"""The GPUs that kernels are built for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    """A GPU and the precision that it trains in. The other fields are those of torch's device properties."""

    name: str
    precision: str
    major: int
    minor: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    L2_cache_size: int
    total_memory: int
    regs_per_multiprocessor: int = 65_536
    max_threads_per_block: int = 1024
    warp_size: int = 32
    gcnArchName: str = ""

    @property
    def capability(self) -> int:
        return 10 * self.major + self.minor

    def __str__(self) -> str:
        return f"sm_{self.capability} {self.precision}"


CARDS = [
    Card("H100", "bf16", 9, 0, 132, 2048, 50 * 2**20, 80 * 2**30),
    Card("T4", "fp16", 7, 5, 40, 1024, 4 * 2**20, 16 * 2**30),
]
