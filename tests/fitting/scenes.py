"""Generated data sets that a model of fixed shape does badly on."""

import cv2
import numpy as np

from tests.datasets.exports import voc_xml
from tests.helpers import write

ARROW = np.array([(0, 0.35), (0.5, 0.35), (0.5, 0), (1, 0.5), (0.5, 1), (0.5, 0.65), (0, 0.65)])
OUTLINES = {
    "block": np.array([(0, 0), (1, 0), (1, 1), (0, 1)]),
    "wedge": np.array([(0.5, 0), (1, 1), (0, 1)]),
    "a": ARROW,
    "b": ARROW * (-1, 1) + (1, 0),
}
TINY = "backbone=tiny", "data=custom", "data.train=train", "data.eval=val", "trainer.workers=0", "trainer.device=cpu"


def write_scenes(root, size, shape, count=4, classes=("block", "wedge"), images=(12, 4)):
    """Images of `size`, each with `count` objects of about `shape`, no two in one cell of a grid."""
    rng, (columns, rows) = np.random.default_rng(0), np.array(size) // (np.ceil(1.25 * np.array(shape)).astype(int) + 2)
    for split, number in (
        (split, n) for split, total in zip(("train", "val"), images, strict=True) for n in range(total)
    ):
        image, objects = np.full((*size[::-1], 3), rng.integers(20, 70, 3), np.uint8), []
        for cell in rng.choice(columns * rows, count, replace=False):
            sides, name = np.round(np.array(shape) * rng.uniform(0.8, 1.2)), classes[rng.integers(len(classes))]
            corner = np.array([cell % columns, cell // columns]) * (np.array(size) // (columns, rows))
            cv2.fillPoly(
                image, [(corner + OUTLINES[name] * (sides - 1)).astype(int)], rng.integers(150, 256, 3).tolist()
            )
            objects.append((name, (*corner.tolist(), *(corner + sides).astype(int).tolist())))
        write(root / f"{split}/{split}{number}.xml", voc_xml(objects, size))
        cv2.imwrite(str(root / f"{split}/{split}{number}.jpg"), image)
    return f"data.root={root}"
