"""Runs a data set's items in worker processes, ahead of need."""

import errno
import logging
import signal
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import cv2
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, get_worker_info

from detector.data.index import DatasetIndex
from detector.errors import DetectorError
from detector.images import ImageError, read_image
from detector.preprocessing import Preprocessing
from detector.runtime.ranks import STOP_SIGNALS, current_process

log = logging.getLogger(__name__)

Item = TypeVar("Item")
MAX_WORKERS = 16


def default_workers(device: torch.device) -> int:
    """Beside a GPU, every granted core but the one that drives it. On a CPU the network needs them more."""
    cpus = current_process().cpus
    return min(cpus - 1 if device.type == "cuda" else cpus // 8, MAX_WORKERS)


def load(dataset: Dataset[Item], keys: Sequence[Any], workers: int, pin: bool = False) -> Generator[Item, None, None]:
    """Yields `dataset[key]` for each key in order. One set of workers serves them all, across epochs."""
    loader = DataLoader(
        _ErrorsAsItems(dataset),
        batch_size=None,
        sampler=keys,
        num_workers=min(workers, len(keys)),
        collate_fn=_unchanged,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # Else it would draw from, and so change, the global one.
    )
    try:
        for item in loader:
            if isinstance(item, DetectorError):
                raise item
            yield item
    except (EOFError, ConnectionError) as error:  # One that dies while handing an item over.
        raise RuntimeError("DataLoader worker closed its connection") from error
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise RuntimeError("No shared memory is left for the loader's queues") from error  # Loading writes no file.


@dataclass
class EvaluationBatches(Dataset[tuple[Tensor, Tensor]]):
    """The item for a range of images is those images as the model takes them, (B, H, W, 3), and which were readable."""

    index: DatasetIndex
    preprocessing: Preprocessing
    skip_unreadable: bool = False

    def __getitem__(self, images: range) -> tuple[Tensor, Tensor]:
        inputs = torch.zeros(len(images), *self.preprocessing.wh[::-1], 3, dtype=torch.uint8)
        readable = torch.ones(len(images), dtype=torch.bool)
        for row, image in enumerate(images):
            try:
                pixels = read_image(self.index.paths[image], self.index.orientations[image])
                inputs.numpy()[row] = self.preprocessing.fit(pixels)
            except ImageError as error:
                if not self.skip_unreadable:
                    raise
                log.warning("%s. Its objects count as missed.", error)
                readable[row] = False
        return inputs, readable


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


def _unchanged(item: Item) -> Item:
    return item


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Terminals and schedulers signal every process of a job. The main one needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
