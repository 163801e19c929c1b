"""What a run shows of itself: a progress bar or plain lines, and TensorBoard."""

import logging
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from detector.drawing import draw_boxes, tile
from detector.evaluation.headlines import HEADLINES
from detector.evaluation.metrics import Metrics
from detector.runtime.console import SECONDS_BETWEEN_LINES, console
from detector.settings.value import Settings, plain
from detector.structures import Batch

log = logging.getLogger(__name__)

SAMPLES_SHOWN = 12


class RunLog:
    def __init__(self, folder: Path, step: int, steps: int, batch_size: int) -> None:
        self.steps, self.batch_size = steps, batch_size
        # What a killed run logged after its last checkpoint is hidden, so a resumed curve is one line.
        self.board = SummaryWriter(folder / "tensorboard", purge_step=step + 1 if step else 0, flush_secs=30)
        columns = MofNCompleteColumn(), BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self.task = self.bar.add_task("starting", total=steps, completed=step)
        self._last_step, self._last_time, self._last_line = step, time.monotonic(), -np.inf
        self.bar.start()

    def close(self) -> None:
        self.bar.stop()
        self.board.close()

    def losses(self, step: int, losses: dict[str, float], lr: float) -> None:
        now = time.monotonic()
        seconds_a_step = (now - self._last_time) / (step - self._last_step)
        self._last_step, self._last_time = step, now
        speed = self.batch_size / seconds_a_step
        scalars = {f"loss/{name}": value for name, value in losses.items()}
        for tag, value in (scalars | {"train/lr": lr, "train/images_per_second": speed}).items():
            self.board.add_scalar(tag, value, step)

        terms = "  ".join(f"{name} {value:.3f}" for name, value in losses.items()) or "loss not finite"
        left = timedelta(seconds=round((self.steps - step) * seconds_a_step))
        status = f"{terms}  {speed:.{0 if speed >= 100 else 1}f} img/s  {left} left"
        self.bar.update(self.task, completed=step, description=status)
        if now - self._last_line > SECONDS_BETWEEN_LINES or step == self.steps:
            self._last_line = now
            # Debug lines reach the log file but not the terminal, which has the bar.
            level = logging.DEBUG if console.is_terminal else logging.INFO
            log.log(level, "step %d/%d  lr %.2e  %s", step, self.steps, lr, status)

    def hyperparameters(self, settings: Settings, metrics: list[str]) -> None:
        """For TensorBoard's HParams table, which sets each run's settings beside the last values of these scalars."""
        values = {k: v if isinstance(v, int | float) else repr(plain(v)).strip("'") for k, v in settings.flat().items()}
        for summary in hparams(values, dict.fromkeys(metrics, 0)):
            self.board._get_file_writer().add_summary(summary)

    def evaluation(self, step: int, metrics: Metrics, predictions: np.ndarray, seconds: float) -> None:
        self._last_time += seconds
        for name in HEADLINES:
            if metrics.get(name) is not None:
                self.board.add_scalar(f"eval/{name}", metrics[name], step)
        for name, figures in metrics["per_class"].items():
            if figures["objects"]:
                self.board.add_scalar(f"voc07_ap/{name}".encode(errors="replace").decode(), figures["voc07_ap"], step)
        self.board.add_image("predictions", predictions, step, dataformats="HWC")


def sample_sheet(batch: Batch, classes: list[str]) -> np.ndarray:
    """Augmented samples with the boxes that the loss is given."""
    samples = zip(*(tensor[:SAMPLES_SHOWN].cpu().numpy() for tensor in (batch.images, *batch.targets)), strict=True)
    sides = np.tile(batch.images.shape[2:0:-1], 2)  # Width, height, width, height.
    return tile(
        [draw_boxes(image, boxes[real] * sides, labels[real], classes) for image, boxes, labels, real in samples]
    )
