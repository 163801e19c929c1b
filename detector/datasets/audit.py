"""A thorough look at a whole data set: what training checks, and what takes every pixel to find."""

import os
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from detector.datasets.discovery.folder import is_image
from detector.datasets.indexing import build_index
from detector.datasets.labels import Problem, Role, Split
from detector.datasets.source import DataSource, index_roles
from detector.images import UPRIGHT, ImageError, or_error, read_image
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead


class Audit:
    def __init__(self, source: DataSource) -> None:
        roles: list[Role] = ["train", "val", "eval"] if source.can_train else ["eval"]
        source.fetch(roles)
        self.labels = source.read(roles)
        self.root = self.labels.folder or source.root
        self.train_split = index_roles(source.root, self.labels).get("train")
        problems = self.labels.problems
        self._everything = Split.join([*self.labels.splits.values(), *self.labels.roles.values()])
        self.index = build_index(self._everything, self.labels.classes, problems)
        self.readable = self.index.image_sizes[:, 0] > 0
        self._decode_all(problems)
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.severity)

    def summary(self) -> dict[str, Any]:
        """What check.json holds."""
        return {
            **self._count(self._everything),
            "splits": {name: self._count(split) for name, split in self.labels.splits.items()},
            "used": {role: {"split": split.name, **self._count(split)} for role, split in self.labels.roles.items()},
            "problems": [asdict(problem) for problem in self.problems],
            "pictures": self._uses(),
            "unused": self.labels.unused,
        }

    def _uses(self) -> dict[str, str]:
        """Each image's path in the root, and whether it is for `train`, `val` or `test`, or is `unused`."""
        uses = {file: "unused" for file in self.labels.unused if is_image(file)}
        roles = self.labels.roles
        for role in ("eval", "val", "train"):  # An image that is trained on says so, whatever else it is used for.
            if split := roles.get(role):
                use = "test" if role == "eval" or (role == "val" and split.name == "test") else role
                present = (image.path for image in split.images if os.path.lexists(image.path))
                uses |= {path.removeprefix(f"{self.root}/"): use for path in present}
        return dict(sorted(uses.items()))

    def _count(self, split: Split) -> dict[str, Any]:
        images = np.isin(self.index.paths, list(split.paths()))
        counts = self.index.class_counts(images[self.index.box_images])
        return {
            "classes": self.index.classes,
            "images": int(images.sum()),
            "boxes": int(counts.sum()),
            "per_class": dict(zip(self.index.classes, counts.tolist(), strict=True)),
        }

    def _decode_all(self, problems: list[Problem]) -> None:
        """Finds damage past the header."""
        images = np.flatnonzero(self.readable)
        read = partial(read_image, orientation=UPRIGHT)
        results = map_ahead(partial(or_error, read), self.index.paths[images].tolist())
        with progress("Decoding every image", len(images)) as advance:
            for image, result in zip(images, results, strict=True):
                if isinstance(result, ImageError):
                    problems.append(Problem(str(result.path), result.cause))
                    self.readable[image] = False
                advance(1)
