"""Exact, fast and readable SSD300 and YOLOv2.

predictor = detector.load("runs/my-run/last.pt")
found = predictor("street.jpg")
print(found.boxes, found.scores, found.names)
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from detector.errors import DetectorError

if TYPE_CHECKING:
    from detector.inference.predictor import Prediction, Predictor, load

__all__ = ["DetectorError", "Prediction", "Predictor", "load"]


def __getattr__(name: str) -> Any:
    """These bring torch with them, which the command line must not wait for before it can answer."""
    if name not in __all__:
        raise AttributeError(f"module 'detector' has no attribute '{name}'")
    from detector.inference import predictor

    return getattr(predictor, name)
