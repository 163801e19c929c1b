"""The demo's data set: coloured shapes on noisy backgrounds, generated as a VOC folder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Ge
from filelock import FileLock

from detector.boxes import iou
from detector.datasets.discovery.custom import Custom
from detector.datasets.formats.interface import ImageToWrite
from detector.datasets.formats.voc_xml import as_voc_xml
from detector.datasets.labels import Labels, Role
from detector.datasets.source import DataSource
from detector.ranges import PositiveInt

log = logging.getLogger(__name__)

_CIRCLE = np.linspace(0, 2 * np.pi, 48, endpoint=False)
OUTLINES = {
    "circle": np.stack([np.cos(_CIRCLE), np.sin(_CIRCLE)], axis=1) / 2 + 0.5,
    "square": np.array([[0, 0], [1, 0], [1, 1], [0, 1]]),
    "triangle": np.array([[0.5, 0], [1, 1], [0, 1]]),
}
MIN_SIZE = 32


class Shapes(DataSource):
    def __init__(
        self, root: str, train_images: PositiveInt, test_images: PositiveInt, size: Annotated[int, Ge(MIN_SIZE)]
    ) -> None:
        self.root = Path(root).expanduser() / f"shapes-{train_images}-{test_images}-{size}"
        self.counts = {"train": train_images, "test": test_images}
        self.size = size

    def fetch(self, roles: Sequence[Role], needs_images: bool = True) -> None:
        if self.root.exists():
            return
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root.with_name(f".{self.root.name}.lock")):
            if not self.root.exists():
                log.info("Generating %s", self.root)
                with TemporaryDirectory(prefix=".", dir=self.root.parent) as unfinished:
                    self._generate(Path(unfinished, "set"))
                    Path(unfinished, "set").rename(self.root)

    def read(self, roles: Sequence[Role], needs_images: bool = True) -> Labels:
        folder = Custom(str(self.root), "voc", "train", None, "test", classes=None, holdout=0.2, holdout_seed=0)
        return folder.read(roles, needs_images)

    def _generate(self, folder: Path) -> None:
        for stream, (split, count) in enumerate(self.counts.items()):
            (folder / split).mkdir(parents=True)
            for number in range(count):
                image, objects = draw_scene(np.random.default_rng([stream, number]), self.size)
                path = folder / split / f"{split}{number:05d}.jpg"
                path.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
                names, boxes = zip(*objects, strict=True)
                labelled = ImageToWrite(path, (self.size, self.size), [*range(len(names))], np.array(boxes))
                path.with_suffix(".xml").write_text(as_voc_xml(labelled, names))


def draw_scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
    """An image, and the name and xyxy box of each of its one to four shapes. Colour tells nothing of class."""
    blotches = cv2.resize(rng.integers(0, 110, (4, 4, 3), np.uint8), (size, size))
    image = blotches + rng.integers(0, 20, (size, size, 1), np.uint8)
    objects: list[tuple[str, np.ndarray]] = []
    for _ in range(rng.integers(1, 5)):
        name = str(rng.choice(list(OUTLINES)))
        sides = (size * rng.uniform(0.18, 0.5) * rng.uniform(0.85, 1.15, 2)).astype(int)
        corner = rng.integers(0, size - sides + 1)
        box = np.concatenate([corner, corner + sides]).astype(float)
        if all(iou(box[None], other[None])[0] < 0.05 for _, other in objects):
            color = rng.permutation([rng.integers(190, 256), *rng.integers(60, 256, 2)])
            cv2.fillPoly(image, [np.round(corner + OUTLINES[name] * (sides - 1)).astype(np.int32)], color.tolist())
            objects.append((name, box))
    return image, objects
