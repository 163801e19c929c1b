"""Which map of a pyramid predicts an object of a given size."""

import numpy as np

CELLS_PER_OBJECT = 3.5  # A map predicts the objects that are about this many of its cells across.


def across(shapes: np.ndarray) -> np.ndarray:
    """(M,): the side of a square of the same area; less for a sliver, which is as hard to see as it is thin."""
    return np.minimum(np.sqrt(shapes.prod(axis=1)), 2.5 * shapes.min(axis=1))


def stride_for(pixels_across: np.ndarray | float) -> np.ndarray:
    return 2 ** np.round(np.log2(np.asarray(pixels_across) / CELLS_PER_OBJECT))
