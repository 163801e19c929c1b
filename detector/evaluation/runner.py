"""The evaluation loop: a back end's detections on a whole split."""

from functools import partial

import numpy as np

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.inference.backends import Backend
from detector.loading.loader import EvaluationBatches, Loader, default_workers
from detector.runtime.console import progress
from detector.runtime.ranks import current_process, gather
from detector.structures import Detections

MAX_UNREADABLE_FRACTION = 0.01


class SplitRunner:
    """Runs a back end on a split, as often as asked. It keeps its loader's workers until `close`.

    Ranks take whole batches in turn, so each image is counted once, in the same batch for any number of them.
    With `skip_unreadable`, an image that cannot be decoded is named and has no detections, unless many are so.
    """

    def __init__(
        self, backend: Backend, index: DatasetIndex, workers: int | None = None, skip_unreadable: bool = False
    ) -> None:
        self.backend, self.index = backend, index
        device, batch_size, process = backend.device, backend.batch_size, current_process()
        every_image = range(len(index))
        batches = [every_image[start : start + batch_size] for start in every_image[::batch_size]]
        self.batches = batches[process.rank :: process.ranks]
        workers = default_workers(device) if workers is None else workers
        self.dataset = EvaluationBatches(index, backend.prepare, backend.pixel_range, skip_unreadable)
        self.loader = Loader(self.dataset, self.batches, workers, pin=device.type == "cuda")

    def detect(self) -> Detections:
        """With the weights that the model has now."""
        backend, index, batch_results, unreadable = self.backend, self.index, [], 0
        most_objects = np.diff(index.starts).max(initial=0)
        with backend.evaluating(most_objects), progress("Evaluating", sum(map(len, self.batches))) as advance:
            for batch, (images, readable) in zip(self.batches, self.loader, strict=True):
                found = backend(images, index.image_sizes[batch], partial(self.dataset.original, batch))
                found = found.select(readable.numpy()[found.images])
                unreadable += int((~readable).sum())
                batch_results.append(found._replace(images=found.images + batch.start))
                advance(len(batch))
        if (unreadable := sum(gather(unreadable))) > max(MAX_UNREADABLE_FRACTION * len(index), 1):
            raise DetectorError(
                f"{unreadable} of the {len(index)} images in {index.name} cannot be read, so a score would mislead. "
                "The run is saved: restore them, and run the same command again."
            )
        found = Detections.concatenate([result for of_rank in gather(batch_results) for result in of_rank])
        return index.scorable(found.select(np.argsort(found.images, kind="stable")))

    def close(self) -> None:
        self.loader.close()
