"""A thorough look at a whole data set: what training checks, and what takes every pixel to find."""

import hashlib
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from detector.boxes import shape_iou, sizes
from detector.data.discovery.splits import shared_pictures
from detector.data.index import DatasetIndex
from detector.data.indexing import build_index
from detector.data.labels import Problem, Role, Split
from detector.data.source import DataSource, emptiness
from detector.images import ImageError, or_error, read_image
from detector.preprocessing import Preprocessing
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead

MIN_COVERAGE = 0.3  # The IoU of shapes below which no prior or anchor counts as fitting an object.


class Audit:
    def __init__(self, source: DataSource, preprocessing: Preprocessing, prior_shapes: np.ndarray) -> None:
        """`prior_shapes` is (K, 2): the model's priors or anchors, as fractions of its input."""
        roles: list[Role] = ["eval"] if source.root.is_file() and source.root.suffix == ".json" else ["train", "eval"]
        source.fetch(roles)
        self.labels = source.read(roles)
        problems = list(self.labels.problems)
        problems += [problem for role in roles for problem in emptiness(source.root, self.labels.roles[role], role)]
        everything = Split.join([*self.labels.splits.values(), *self.labels.roles.values()])
        self.index = build_index(everything, self.labels.classes, problems)
        self.readable = self.index.image_sizes[:, 0] > 0
        problems += self._decode_all()

        rows = self.index.trainable() & self.readable[self.index.box_images]
        owners = self.index.box_images[rows]
        self.box_shapes = preprocessing.to_fractions(sizes(self.index.boxes[rows]), self.index.image_sizes[owners])
        self.box_labels, self.prior_shapes = self.index.labels[rows], prior_shapes
        uncovered = shape_iou(self.box_shapes, prior_shapes).max(axis=1) < MIN_COVERAGE
        for image, count in zip(*np.unique(owners[uncovered], return_counts=True), strict=True):
            cause = f"no prior or anchor covers {count} of its objects (IoU under {MIN_COVERAGE})"
            problems.append(Problem(str(self.index.paths[image]), cause, "warning"))
        self.uncovered = int(uncovered.sum())
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.severity)

    def summary(self) -> dict[str, Any]:
        """What check.json holds."""
        return {
            **self._count(self.index.paths != ""),
            "splits": {name: self._count(self._within(split)) for name, split in self.labels.splits.items()},
            "used": {
                role: {"split": split.name, **self._count(self._within(split))}
                for role, split in self.labels.roles.items()
            },
            "problems": [asdict(problem) for problem in self.problems],
        }

    def _within(self, split: Split) -> np.ndarray:
        return np.isin(self.index.paths, [image.path for image in split.images if image.path])

    def _count(self, images: np.ndarray) -> dict[str, Any]:
        index: DatasetIndex = self.index
        counts = index.class_counts(images[index.box_images])
        per_class = dict(zip(index.classes, counts.tolist(), strict=True))
        return {
            "classes": index.classes,
            "images": int(images.sum()),
            "boxes": int(counts.sum()),
            "per_class": per_class,
        }

    def _decode_all(self) -> list[Problem]:
        images = np.flatnonzero(self.readable)
        problems, digests = [], {}
        with progress("Decoding every image", len(images)) as advance:
            for image, result in zip(
                images, map_ahead(partial(or_error, _digest), self.index.paths[images].tolist()), strict=True
            ):
                if isinstance(result, ImageError):
                    problems.append(Problem(str(result.path), result.cause))
                    self.readable[image] = False
                else:
                    digests[str(self.index.paths[image])] = result
                advance(1)
        return problems + shared_pictures(
            self.labels.splits if len(self.labels.splits) > 1 else self._by_role(), digests
        )

    def _by_role(self) -> dict[str, Split]:
        return {split.name: split for split in self.labels.roles.values()}


def _digest(path: str) -> str:
    return hashlib.sha1(read_image(path).data, usedforsecurity=False).hexdigest()
