"""What every `data=` choice offers."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detector.datasets import checks
from detector.datasets.discovery.holdout import HOLD_OUT
from detector.datasets.index import DatasetIndex
from detector.datasets.indexing import build_index, read_frames
from detector.datasets.labels import Labels, Problem, Role, as_list, list_problems
from detector.errors import DetectorError
from detector.runtime.memory import collector_paused
from detector.text import counted

log = logging.getLogger(__name__)

PURPOSES: dict[Role, str] = {"train": "Training", "val": "Validating", "eval": "Scoring"}


def data_roots(settings: Mapping[str, Any]) -> list[Path]:
    """`data.root` may be one place, several or none."""
    return [Path(root).expanduser() for root in as_list(settings.get("data.root") or [])]


class DataSource:
    root: Path
    can_train = True

    def fetch(self, roles: Sequence[Role], needs_images: bool = True) -> None:
        """Downloads or generates whatever these roles need and the disk lacks."""

    def read(self, roles: Sequence[Role], needs_images: bool = True) -> Labels:
        raise NotImplementedError

    def load(self, *roles: Role, needs_images: bool = True) -> list[Any]:
        """A checked `DatasetIndex` for each role. Any fault that would change what is learnt or scored is an error.

        The entry for "val" is None if there is no such split, and is the entry for "eval" if they are one split.
        """
        self.fetch(roles, needs_images)
        labels = self.read(roles, needs_images)
        indexes = index_roles(self.root, labels, needs_images)
        problems = dict.fromkeys(labels.problems)
        if warnings := [problem for problem in problems if problem.severity == "warning"]:
            log.warning("In the data:\n%s", list_problems(warnings))
        if errors := [problem for problem in problems if problem.severity == "error"]:
            raise DetectorError(
                f"The data in {self.root} cannot be used as it is:\n{list_problems(errors)}\n"
                "`python -m detector check` with the same data settings lists everything."
            )
        for role, index in indexes.items():
            if role != "val" or index is not indexes.get("eval"):
                images, boxes = counted(len(index), "image"), counted(len(index.boxes), "box", "es")
                log.info("%s on %s: %s, %s", PURPOSES[role], index.name, images, boxes)
        return [indexes.get(role) for role in roles]


@collector_paused()
def index_roles(root: Path, labels: Labels, needs_images: bool = True) -> dict[Role, DatasetIndex]:
    """Packs each role's split, and adds to `labels.problems` what the checks for training and `check` find."""
    problems = labels.problems
    splits = {id(split): split for split in labels.roles.values()}
    for split in splits.values():
        read_frames(split, problems, needs_images)
    images = list(dict.fromkeys(image for split in splits.values() for image in split.images))
    others = (image for split in labels.splits.values() for image in split.images)
    problems += checks.drop_repeated_boxes(images, labels.verbatim)
    problems += checks.boxes_in_fractions(images, labels.verbatim)
    problems += checks.settle_sizes(images, others, labels.verbatim)
    packed = {key: build_index(split, labels.classes, problems, needs_images) for key, split in splits.items()}
    indexes = {role: packed[id(split)] for role, split in labels.roles.items()}
    empty = [role for role, split in labels.roles.items() if not split.is_labelled()]
    if empty and not any(problem.severity == "error" for problem in problems):  # Such an error would be the cause.
        role, split = empty[0], labels.roles[empty[0]]
        lack = "has no labelled objects" if split.images else "is empty"
        cause = f"the split for {PURPOSES[role].lower()} ({split.name}) {lack}"
        problems.append(Problem(str(root), f"{cause}. Add its labels, or name another split with data.{role}=NAME."))
    if "train" in indexes:
        problems += checks.untrained_classes(str(root), indexes["train"]) + checks.misspelt_classes(images)
        if needs_images and len(packed) > 1:
            problems += checks.leaks(list(packed.values()))
            # A benchmark's splits are as they are, and a hold-out was chosen to have no near copies.
            scored = [index for index in packed.values() if index is not indexes["train"] and index.name != HOLD_OUT]
            if scored and not labels.verbatim:
                problems += checks.near_leaks([indexes["train"], *scored])
    return indexes
