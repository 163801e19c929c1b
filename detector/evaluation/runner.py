"""A model's detections on a whole split."""

from contextlib import closing

import numpy as np

from detector.data.index import DatasetIndex
from detector.data.loader import EvaluationBatches, default_workers, load
from detector.inference.detect import Detect, default_batch_size
from detector.models.detector import Detector
from detector.runtime.console import progress
from detector.runtime.ranks import current_process, gather
from detector.structures import Detections


def detect_split(
    model: Detector, index: DatasetIndex, batch_size: int | None = None, workers: int | None = None
) -> Detections:
    """Ranks take whole batches in turn, so each image is counted once, in the same company for any number of them."""
    device, process = model.mean.device, current_process()
    batch_size = batch_size or default_batch_size(device)
    every_image = range(len(index))
    batches = [every_image[start : start + batch_size] for start in every_image[::batch_size]]
    batches = batches[process.rank :: process.ranks]
    workers = default_workers(device) if workers is None else workers
    loader = load(EvaluationBatches(index, model.preprocessing), batches, workers, pin=device.type == "cuda")

    was_training, parts = model.training, []
    detect = Detect(model.eval())
    with closing(loader), progress("Evaluating", sum(map(len, batches))) as advance:
        for numbers, images in zip(batches, loader, strict=True):
            found = detect(images, index.image_sizes[numbers])
            parts.append(found._replace(images=found.images + numbers.start))
            advance(len(numbers))
    model.train(was_training)
    found = Detections.concatenate([part for share in gather(parts) for part in share])
    return found.select(np.argsort(found.images, kind="stable"))
