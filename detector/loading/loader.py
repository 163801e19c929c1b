"""Runs a data set's items in worker processes, ahead of need."""

import errno
import logging
import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, get_worker_info

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.images import ImageError, PixelRange, read_image
from detector.runtime.parallel import end_with_parent, worker_context
from detector.runtime.ranks import STOP_SIGNALS, current_process

log = logging.getLogger(__name__)

MAX_WORKERS = 16


def default_workers(device: torch.device) -> int:
    """Beside a GPU, every granted core but the one that drives it. On a CPU the network needs them more."""
    cpus = current_process().cpus
    return min(cpus - 1 if device.type == "cuda" else cpus // 8, MAX_WORKERS)


class Loader[Item]:
    """Each pass yields `dataset[key]` for each key in order. One set of workers serves every pass, until `close`."""

    def __init__(self, dataset: Dataset[Item], keys: Sequence[Any], workers: int, pin: bool = False) -> None:
        workers = min(workers, len(keys))
        self._loader = DataLoader(
            _ErrorsAsItems(dataset),
            batch_size=None,
            sampler=keys,
            num_workers=workers,
            multiprocessing_context=worker_context() if workers else None,
            persistent_workers=workers > 0,
            collate_fn=_unchanged,
            pin_memory=pin,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # Else it would draw from, and so change, the global one.
        )

    def __iter__(self) -> Iterator[Item]:
        try:
            for item in self._loader:
                if isinstance(item, DetectorError):
                    raise item
                yield item
        except (EOFError, ConnectionError) as error:  # One that dies while handing an item over.
            raise RuntimeError("DataLoader worker closed its connection") from error
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise RuntimeError("No shared memory is left for the loader's queues") from error  # It writes no file.

    def close(self) -> None:
        """torch would wait for its iterator to be garbage, which an error's traceback can put off for ever."""
        iterator: Any = self._loader._iterator
        if iterator is not None:
            iterator._shutdown_workers()
            # A queue's thread frees its semaphores as it ends. If Python exits halfway through that, it warns of leaks.
            for queue in iterator._index_queues:
                if queue._thread:
                    queue._thread.join(timeout=1)


def load[Item](dataset: Dataset[Item], keys: Sequence[Any], workers: int, pin: bool = False) -> Generator[Item]:
    """A single pass."""
    with closing(Loader(dataset, keys, workers, pin)) as loader:
        yield from loader


@dataclass
class EvaluationBatches(Dataset[tuple[Tensor, Tensor]]):
    """The item for a range of images is those images as `prepare` gives them, (B, H, W, 3), and which were readable."""

    index: DatasetIndex
    prepare: Callable[[np.ndarray], np.ndarray]
    pixel_range: PixelRange | None = None
    skip_unreadable: bool = False

    def __getitem__(self, images: range) -> tuple[Tensor, Tensor]:
        inputs, readable = [], torch.ones(len(images), dtype=torch.bool)
        for row, image in enumerate(images):
            pixels, error = self._read(image)
            if error:
                log.warning("%s. Its objects count as missed.", error)
                readable[row] = False
            inputs.append(self.prepare(pixels))
        return torch.from_numpy(np.stack(inputs)), readable

    def original(self, images: range, row: int) -> np.ndarray:
        """One of these images at its full size."""
        return self._read(images[row])[0]

    def _read(self, image: int) -> tuple[np.ndarray, ImageError | None]:
        try:
            return read_image(self.index.paths[image], self.index.orientations[image], self.pixel_range), None
        except ImageError as error:
            if not self.skip_unreadable:
                raise
            return np.zeros((1, 1, 3), np.uint8), error


@dataclass
class _ErrorsAsItems(Dataset[Any]):
    """Gets a worker's errors to the main process, and users' ones without a traceback around them."""

    dataset: Dataset[Any]

    def __getitem__(self, key: Any) -> Any:
        try:
            item = self.dataset[key]
        except DetectorError as error:
            return error
        # Left to torch, a lack of shared memory would surface in a thread of its queue, and the run would hang.
        return tree_map_only(Tensor, Tensor.share_memory_, item) if get_worker_info() else item


def _unchanged[Item](item: Item) -> Item:
    return item


def _start_worker(_: int) -> None:
    # Terminals and schedulers signal every process of a job. The main one needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    cv2.setNumThreads(0)
