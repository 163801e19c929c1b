"""A run's splits, and whether they are the ones that it began with."""

from functools import partial

import numpy as np

from detector.datasets.discovery.custom import Custom
from detector.datasets.discovery.history import History
from detector.datasets.discovery.holdout import HOLD_OUT
from detector.datasets.index import DatasetIndex
from detector.evaluation.runner import MAX_UNREADABLE_FRACTION
from detector.images import ImageError, or_error, read_image
from detector.models.checkpoint import Checkpoint
from detector.reports.outputs import METRICS_FILE
from detector.runtime.ranks import current_process, gather
from detector.settings.parts import build
from detector.settings.value import Settings

HOLD_OUT_KEYS = ("data.holdout", "data.holdout_seed")


class RunData:
    def __init__(self, settings: Settings, last: Checkpoint | None) -> None:
        """`last` is the state that the run resumes from, if any."""
        source = build(settings.data)
        if current_process().is_main:
            source.fetch(["train", "val", "eval"])
        gather(None)
        if (
            last
            and isinstance(source, Custom)
            and all(settings.get(k) == last["settings"].get(k) for k in HOLD_OUT_KEYS)
        ):
            count, seed = DatasetIndex.images_in(last["training"]["data"]["scoring"]), settings.data.holdout_seed
            source.divide = partial(History.of(last["about"]).same_hold_out, count=count, seed=seed)
        self.train, self.val, self.test = source.load("train", "val", "eval")

        self._splits: dict[str, DatasetIndex] = {"training": self.train, "scoring": self.test}
        if self.val is not None and self.val is not self.test:
            self._splits["validation"] = self.val
        # What last.pt keeps of each split: a summary of its names and labels, and the digest of each image.
        self.fingerprints = {use: split.fingerprint() for use, split in self._splits.items()}
        self.contents = {use: split.content_digests for use, split in self._splits.items()}
        self.changes: list[str] = []  # Since `last`, in words.
        if last:
            self.changes = self._changed_labels(last) or self._changed_images(last)
            # The digests that it began with stand, so that an image which is damaged now can be restored later.
            self.contents |= self._contents_relied_on(last)

    @property
    def held_out(self) -> np.ndarray:
        return self.contents["scoring"] if self.test.name == HOLD_OUT else np.zeros(0, np.int64)

    def _changed_labels(self, last: Checkpoint) -> list[str]:
        old, new = last["training"]["data"], self.fingerprints
        changed = [use for use in old | new if old.get(use) != new.get(use)]
        return [f"data ({use}) was {old.get(use)}, and is now {new.get(use)}" for use in changed]

    def _contents_relied_on(self, last: Checkpoint) -> dict[str, np.ndarray]:
        """Images that the run has not scored yet may still be repaired or replaced."""
        watched = "validation" if "validation" in self._splits else "scoring"
        used = ["training", *[watched] * (last["training"]["history"]["evaluated_step"] > 0)]
        used += ["scoring"] * last["path"].with_name(METRICS_FILE).exists()
        return {use: np.asarray(digests) for use, digests in last["training"]["contents"].items() if use in used}

    def _changed_images(self, last: Checkpoint) -> list[str]:
        changed = {use: self.contents[use] != old for use, old in self._contents_relied_on(last).items()}
        lines = []
        for use, mask in changed.items():
            paths = self._splits[use].paths[mask].tolist()
            # A run goes on past a few images that can no longer be read, and names them when it meets them.
            if len(paths) <= max(MAX_UNREADABLE_FRACTION * len(mask), 1):
                paths = [path for path in paths if not isinstance(or_error(read_image, path), ImageError)]
            if paths:
                lines.append(f"data ({use}) has other contents in {len(paths)} of its images, such as {paths[0]}")
        return lines
