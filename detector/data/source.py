"""What every `data=` choice offers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from detector.data.index import DatasetIndex
from detector.data.indexing import build_index
from detector.data.labels import Labels, Problem, Role, Split, list_problems
from detector.errors import DetectorError

log = logging.getLogger(__name__)


class DataSource:
    root: Path

    def fetch(self, roles: Sequence[Role], pictures: bool = True) -> None:
        """Downloads or generates whatever these roles need and the disk lacks."""

    def read(self, roles: Sequence[Role], pictures: bool = True) -> Labels:
        raise NotImplementedError

    def load(self, *roles: Role, pictures: bool = True) -> list[DatasetIndex]:
        """A checked index for each role. Any fault that would change what is learnt or scored is an error."""
        if "val" in roles:
            train, test = self.load("train", "eval")
            return [train, None if "test" in test.name else test, test]
        self.fetch(roles, pictures)
        labels = self.read(roles, pictures)
        problems = list(labels.problems)
        indexes = [build_index(labels.roles[role], labels.classes, problems, pictures) for role in roles]
        problems += [problem for role in roles for problem in emptiness(self.root, labels.roles[role], role)]
        problems = list(dict.fromkeys(problems))
        if errors := [problem for problem in problems if problem.severity == "error"]:
            raise DetectorError(
                f"The data in {self.root} cannot be used as it is:\n{list_problems(errors)}\n"
                "`python -m detector check` with the same data settings lists everything."
            )
        if problems:
            log.warning("In the data:\n%s", list_problems(problems))
        for role, index in zip(roles, indexes, strict=True):
            use = "Training" if role == "train" else "Scoring"
            log.info("%s on %s: %d images, %d boxes", use, index.name, len(index), len(index.boxes))
        return indexes


def emptiness(root: Path, split: Split, role: Role) -> list[Problem]:
    if any(image.objects or image.faults for image in split.images):
        return []
    lack = "has no labelled objects" if split.images else "is empty"
    return [Problem(str(root), f"the split for {'training' if role == 'train' else 'scoring'} ({split.name}) {lack}")]
