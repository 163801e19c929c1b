"""One of our exported ONNX graphs, as a back end."""

import base64
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detector.errors import DetectorError
from detector.inference.backends import Backend, Original
from detector.inference.nms import select_detections
from detector.inference.reporting import Reporting
from detector.inference.runtimes import Session, fastest_runtime
from detector.models.detector import Detector, Postprocessing
from detector.preprocessing import Preprocessing
from detector.settings.value import Settings
from detector.structures import Detections

log = logging.getLogger(__name__)

DIGESTS = ("trained_on", "held_out")
USUAL_POSTPROCESSING = {"score_threshold": 0.01, "nms_threshold": 0.45, "max_per_image": 200}


def metadata_of(
    model: Detector, postprocessing: Postprocessing, reporting: Reporting, checkpoint: Mapping[str, Any]
) -> dict[str, str]:
    """What a graph's user must know, each as JSON. It holds no path."""
    preprocessing, about = model.preprocessing, checkpoint["about"]
    values = {
        "classes": model.classes,
        "pixel_range": preprocessing.pixel_range,
        "preprocessing": {"size": preprocessing.wh, "resize": preprocessing.resize},
        "postprocessing": asdict(postprocessing),
        "thresholds": reporting.thresholds,
        "data": checkpoint["settings"].get("choices.data"),
    }
    values |= {key: base64.b64encode(np.asarray(about[key], "<i8")).decode() for key in DIGESTS if key in about}
    return {key: json.dumps(value) for key, value in values.items()}


def read_export(path: Path) -> dict[str, Any]:
    """As much of a checkpoint as the file holds, with a `backend` in place of weights."""
    runtime, graph = fastest_runtime(), path.read_bytes()
    try:
        session = runtime(graph)
    except Exception as error:  # Runtimes have errors of their own.
        raise DetectorError(f"{path} cannot be read: it is cut short, or is not an ONNX model.") from error
    if "classes" not in session.metadata:
        raise DetectorError(f"{path} names no classes, so `detector export` did not write it.")
    log.info("%s runs in %s, on the CPU.", path, session.runtime)
    backend = OnnxBackend(session)
    about: dict[str, Any] = {
        key: np.frombuffer(base64.b64decode(text), "<i8") for key in DIGESTS if (text := backend.stated(key))
    }
    about |= {"threshold": thresholds} if (thresholds := backend.stated("thresholds")) else {}
    settings = Settings({"choices": {"data": backend.stated("data") or "custom"}})
    return {"backend": backend, "settings": settings, "about": about, "path": path}


class OnnxBackend(Backend):
    """It does around the graph whatever that leaves out: NMS, and for a bare one the resizing too."""

    device, batch_size = torch.device("cpu"), 1

    def __init__(self, session: Session) -> None:
        self._session = session
        self.classes, levels = self.stated("classes"), self.stated("pixel_range")
        self.pixel_range = levels and tuple(levels)
        self.postprocessing = Postprocessing(**self.stated("postprocessing") or USUAL_POSTPROCESSING)
        self._preprocessing = Preprocessing(**self.stated("preprocessing")) if session.takes_floats else None
        self.sizings = [None]

    def stated(self, key: str) -> Any:
        return json.loads(self._session.metadata.get(key, "null"))

    @property
    def prepare(self) -> Callable[[np.ndarray], np.ndarray]:
        if self._preprocessing:
            return self._preprocessing.prepare
        return np.asarray

    def __call__(self, inputs: Tensor, image_sizes: np.ndarray, original: Original) -> Detections:
        if self._preprocessing:
            inputs = inputs.permute(0, 3, 1, 2).contiguous().float()
        boxes, scores, *selected = self._session.run(inputs.numpy())
        if selected:
            rows = np.argsort(-scores[0], kind="stable")[: np.count_nonzero(scores)]  # Those past `counts` too.
            return Detections(np.zeros_like(rows), boxes[0, rows], scores[0, rows], selected[0][0, rows])
        found = select_detections(torch.from_numpy(boxes), torch.from_numpy(scores), self.postprocessing)
        if not self._preprocessing:
            return found
        sizes = image_sizes[found.images]
        fractions = found.boxes / np.tile(self._preprocessing.input_sizes(sizes), 2)
        return found._replace(boxes=self._preprocessing.to_pixels(fractions, sizes))
