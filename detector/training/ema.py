"""An exponential moving average of a model's weights."""

import copy

import torch
from torch import Tensor

from detector.models.detector import Detector


class EMA:
    def __init__(self, model: Detector, decay: float) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.decay = decay
        self._averages, self._currents = _floats(self.model), _floats(model)

    @torch.no_grad()
    def update(self, step: int) -> None:
        # Early on the average spans a tenth of the steps so far, so a short run soon forgets its random start.
        decay = min(self.decay, (1 + step) / (10 + step))
        torch._foreach_lerp_(self._averages, self._currents, 1 - decay)


def _floats(model: Detector) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
