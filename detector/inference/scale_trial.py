"""Tells whether a large image is the usual scene in more pixels, or more of the world at the usual resolution.

The model has already looked at the whole image, shrunk to its input. It now looks at a few parts at the zoom that it
learnt at. Where those show it more, and as confidently, the image is taken for a scan.
"""

from collections.abc import Callable
from itertools import product

import cv2
import numpy as np

from detector.boxes import centres
from detector.structures import Detections

MAX_TRIED_WHOLE = 6  # An image that makes no more inputs than this at the learnt zoom is not worth cutting into parts.
PARTS, MAX_PARTS = 4, 12  # That are tried: as a rule, and if the whole image showed nothing clearly.
CLEAR_SCORE, MIN_SCORE = 0.5, 0.25
AS_CONFIDENT, FAR_LESS_CONFIDENT = 0.9, 0.7  # As shares of the best score in the whole image.

Detect = Callable[[np.ndarray], Detections]  # At the learnt zoom, and in pixels of what it is given.


def is_scan(image: np.ndarray, whole: Detections, detect: Detect, part_wh: np.ndarray, margin: float) -> bool:
    """`whole` is what the shrunk image showed. Parts of `part_wh` pixels must show `margin` times as much of theirs."""
    best, best_in_parts = whole.scores.max(initial=0), 0.0
    evidence, evidence_in_parts = 0.0, 0.0
    parts = _parts(image, whole, part_wh)[: PARTS if best > CLEAR_SCORE else MAX_PARTS]
    for count, (left, top, right, bottom) in enumerate(parts, start=1):
        found = detect(image[top:bottom, left:right])
        best_in_parts = max(best_in_parts, found.scores.max(initial=0))
        evidence += _evidence(whole, np.array([left, top, right, bottom]))
        evidence_in_parts += _evidence(found)
        if count == 2 and best > CLEAR_SCORE and best_in_parts < FAR_LESS_CONFIDENT * best:
            return False  # The usual case, which should cost little.
    return best_in_parts > max(AS_CONFIDENT * best, MIN_SCORE) and evidence_in_parts > margin * evidence


def _evidence(found: Detections, within: np.ndarray | None = None) -> float:
    """The fourth power leaves little of the weak detections, of which the wrong scale gives many."""
    x, y = centres(found.boxes).T
    left, top, right, bottom = (-np.inf, -np.inf, np.inf, np.inf) if within is None else within
    return float((found.scores[(left <= x) & (x < right) & (top <= y) & (y < bottom)] ** 4).sum())


def _parts(image: np.ndarray, whole: Detections, part_wh: np.ndarray) -> list[np.ndarray]:
    """Cells of a grid, as xyxy. In turn they are those where the most was seen, and those with the most detail."""
    size = np.array(image.shape[1::-1])
    if (size / part_wh).prod() <= MAX_TRIED_WHOLE:
        return [np.pad(size, (2, 0))]
    grid = np.round(size / part_wh).clip(min=1).astype(int)
    corners = (np.array([[x, y], [x + 1, y + 1]]) for y, x in product(range(grid[1]), range(grid[0])))
    cells = [(corner * size // grid).ravel() for corner in corners]
    samples = (image[top:bottom:4, left:right:4, 1] for left, top, right, bottom in cells)
    by_detail = np.argsort([-cv2.Laplacian(sample, cv2.CV_32F).std() for sample in samples], kind="stable")
    by_evidence = np.argsort([-_evidence(whole, cell) for cell in cells], kind="stable")
    return [cells[number] for number in dict.fromkeys(np.stack([by_evidence, by_detail]).T.flat)]
