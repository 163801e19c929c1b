"""What keeps a GPU busy: batches copied ahead, and steps replayed as CUDA graphs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import torch

from detector.structures import Batch

WARMUP_STEPS = 3


def copy_ahead(batches: Iterator[list[Batch]], device: torch.device) -> Iterator[list[Batch]]:
    """Moves batches to the device on a separate stream, so that each copy overlaps the step before it."""
    if device.type != "cuda":
        yield from batches
        return
    copying = torch.cuda.Stream(device)
    for micro_batches in batches:
        with torch.cuda.stream(copying):
            micro_batches = [micro_batch.to(device) for micro_batch in micro_batches]
        computing = torch.cuda.current_stream(device)
        computing.wait_stream(copying)
        for tensor in _tensors(micro_batches):
            tensor.record_stream(computing)  # Else its memory could be given to the next copy while still in use.
        yield micro_batches


class CapturedStep:
    """Replays a whole step, from the forward pass to the optimizer, as one graph for each shape of batch.

    The first few batches of each shape run as usual, since cuDNN and the compiler must settle before a capture.
    They are real steps, so nothing is rolled back.
    """

    def __init__(self, step: Callable[[Sequence[Batch]], None]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()  # Shared: graphs never overlap, and keep no results in it.
        self.seen: Counter[tuple[torch.Size, ...]] = Counter()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]] = {}

    def __call__(self, micro_batches: Sequence[Batch]) -> None:
        tensors = _tensors(micro_batches)
        shapes = tuple(tensor.shape for tensor in tensors)
        self.seen[shapes] += 1
        if self.seen[shapes] <= WARMUP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step(micro_batches)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if shapes not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            # "thread_local" lets the loader's thread go on pinning memory meanwhile.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                self.step(micro_batches)
            self.graphs[shapes] = graph, tensors  # This batch's memory is the graph's input from now on.
        graph, inputs = self.graphs[shapes]
        for destination, source in zip(inputs, tensors, strict=True):
            destination.copy_(source)
        graph.replay()


def _tensors(micro_batches: Sequence[Batch]) -> list[torch.Tensor]:
    return [tensor for micro_batch in micro_batches for tensor in micro_batch.tensors()]
