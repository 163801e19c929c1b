"""What the long rows of a YOLO set are: polygons, or boxes followed by keypoints.

One row can often be read either way, so all the rows of a set are weighed together. Here a row is its numbers after
the class id.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto

import numpy as np

from detector.boxes import iou

BOX_LENGTH = 4
SAMPLED = 100  # Rows of each length.
MANY = 10  # Fewer rows than this can fit a reading by chance.
MOST = 0.8  # Real labels have slips.
OVERHANG = 0.02  # By which a box may leave its image.
REACH = 0.65  # How far a keypoint may be from its box's centre, in widths or heights.
EDGES_TRIED = 32  # For crossings with all the others.


class Meaning(Enum):
    POLYGON = auto()
    KEYPOINTS = auto()
    UNCLEAR = auto()


class RowSample:
    """An even sample of the rows of each length."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._rows: dict[int, list[list[float]]] = defaultdict(list)
        self._rng = random.Random(0)

    def add(self, row: list[float]) -> None:
        self._counts[len(row)] += 1
        if len(row) > BOX_LENGTH:
            kept = self._rows[len(row)]
            if len(kept) < SAMPLED:
                kept.append(row)
            elif (place := self._rng.randrange(self._counts[len(row)])) < SAMPLED:
                kept[place] = row

    def meanings(self) -> dict[int, Meaning]:
        """By the length of the row."""
        # Classes may have different skeletons, and sets get joined, so a common length is first judged alone.
        common = max(MANY, sum(self._counts[length] for length in self._rows) / MANY)
        posed = [n for n, rows in self._rows.items() if self._counts[n] >= common and _are_surely_posed(rows)]
        rest = {length: rows for length, rows in self._rows.items() if length not in posed}
        meaning = Meaning.POLYGON  # Outlines have any number of corners.
        if 0 < len(rest) <= 2:
            meaning = _meaning([row for rows in rest.values() for row in rows], lengths_vary=len(self._counts) > 1)
        return dict.fromkeys(posed, Meaning.KEYPOINTS) | dict.fromkeys(rest, meaning)


def _are_surely_posed(rows: Sequence[list[float]]) -> bool:
    arrays = [*map(np.array, rows)]
    return _have_flags(arrays) or (_share(_holds_keypoints, arrays) >= MOST and _share(_is_outline, arrays) < 0.5)


def _meaning(rows: Sequence[list[float]], lengths_vary: bool) -> Meaning:
    arrays = [*map(np.array, rows)]
    if _have_flags(arrays):
        return Meaning.KEYPOINTS
    posed = _share(_holds_keypoints, arrays)
    are_outlines = _share(_is_outline, arrays) > (0.5 if lengths_vary else MOST)
    if posed < MOST:
        are_no_boxes = posed < 0.5 and _share(_starts_with_box, arrays) < MOST
        return Meaning.POLYGON if are_outlines or are_no_boxes else Meaning.UNCLEAR
    if not are_outlines:
        return Meaning.UNCLEAR if lengths_vary and len(rows) < MANY else Meaning.KEYPOINTS
    # Small polygons near the middle of their images also lie inside the box that their first two corners would make.
    return Meaning.POLYGON if lengths_vary or _share(_is_regular, arrays) >= MOST else Meaning.UNCLEAR


def _share(test: Callable[[np.ndarray], bool], rows: Sequence[np.ndarray]) -> float:
    with np.errstate(all="ignore"):  # Rows may hold infinities.
        return sum(map(test, rows)) / len(rows)


def _have_flags(rows: Sequence[np.ndarray]) -> bool:
    """Whether every third number after the box is a visibility: 0, 1 or 2. A corner on an edge has a 0 or 1 too."""
    flags = [row[6::3] for row in rows if len(row) % 3 == 1 and {*row[6::3]} <= {0, 1, 2}]
    return len(flags) >= MOST * len(rows) and (2 in (joined := np.concatenate(flags)) or len(joined) >= MANY)


def _starts_with_box(row: np.ndarray) -> bool:
    centre, sides = row[:2], row[2:4]
    return bool(((sides > 0) & (sides / 2 <= np.minimum(centre, 1 - centre) + OVERHANG)).all())


def _holds_keypoints(row: np.ndarray) -> bool:
    """Whether the row is a box and then points in it, each as `x y` or with a visibility or score as well."""
    for columns in (2, 3):
        if _starts_with_box(row) and (len(row) - BOX_LENGTH) % columns == 0:
            points = row[BOX_LENGTH:].reshape(-1, columns)
            # A point that is not labelled is written as zeros, -1 or NaN.
            shown = points[(points[:, :2] > 0).any(axis=1) & (points[:, 2:] >= 0.5).all(axis=1), :2]
            if (abs(shown - row[:2]) <= REACH * row[2:4]).all(axis=1).sum() >= MOST * len(shown):
                return True
    return False


def _is_outline(row: np.ndarray) -> bool:
    if len(row) % 2 or not np.isfinite(row).all():
        return False
    corners = row.reshape(-1, 2)
    centre, sides, points = corners[0], corners[1], corners[2:]
    if len(points) == 1 and _starts_with_box(row) and (points % 1 == 0).any():
        return False  # A score and a track id.
    if _is_parallelogram(corners):
        return True
    # Taken for a corner, a box's width and height land anywhere, and make a spike or a crossing.
    span = np.hypot(*np.ptp(np.delete(corners, 1, axis=0), axis=0))
    is_spike = np.hypot(*(corners[[0, 2]] - sides).T).min() > 2 * span
    fills_box = iou(np.r_[points.min(axis=0), points.max(axis=0)], np.r_[centre - sides / 2, centre + sides / 2]) > 0.8
    return not (is_spike or fills_box or _crosses_itself(corners))


def _is_parallelogram(corners: np.ndarray) -> bool:
    """As an oriented box is in fractions of its image, in whatever order its corners come."""
    if len(corners) != 4:
        return False
    gaps = np.array([[1, -1, 1, -1], [1, -1, -1, 1], [1, 1, -1, -1]]) @ corners
    return bool(abs(gaps).max(axis=1).min() <= 0.02 * np.ptp(corners, axis=0).max())


def _is_regular(row: np.ndarray) -> bool:
    """Whether an outline is too orderly to be chance: it has many corners, or four or more that are convex."""
    corners = row[: len(row) // 2 * 2].reshape(-1, 2)
    edges = np.roll(corners, -1, axis=0) - corners
    turns = _cross(edges, np.roll(edges, -1, axis=0))
    is_convex = len(corners) >= 4 and bool((turns >= 0).all() or (turns <= 0).all())
    return len(corners) >= 8 or is_convex or _is_parallelogram(corners)


def _crosses_itself(corners: np.ndarray) -> bool:
    """Edges that only touch do not count: that is how the pieces of one object are joined."""
    ends = np.roll(corners, -1, axis=0)
    a, b, c, d = corners[:EDGES_TRIED, None], ends[:EDGES_TRIED, None], corners, ends
    parts_cd = _cross(b - a, c - a) * _cross(b - a, d - a) < 0
    parts_ab = _cross(d - c, a - c) * _cross(d - c, b - c) < 0
    return bool((parts_cd & parts_ab).any())


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
