"""Builds the kernels of a training command's first step."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image
from torch.optim.optimizer import register_optimizer_step_pre_hook

import detector
from detector.settings.resolving import training_settings
from offline_gpu.cards import Card
from offline_gpu.compiler import OfflineCompiler, unfilled_outputs

VOC_CLASSES = 20


class _StepReached(BaseException):
    """Ends the command, which has compiled everything by the time that it calls the optimizer."""


def build_command(card: Card, overrides: Sequence[str]) -> str:
    """Runs `train` with the overrides as far as its first optimizer step, and builds what it compiled."""

    def stop(*_: Any) -> None:
        raise _StepReached

    compiler = OfflineCompiler(card, unfilled_outputs)
    with TemporaryDirectory() as folder, register_optimizer_step_pre_hook(stop):
        _write_data(Path(folder, "data"))
        recipe = training_settings(*overrides)["choices"]["recipe"]  # data=custom would choose its own.
        arguments = [
            *(
                "data=custom",
                f"recipe={recipe}",
                f"data.root={folder}/data",
                f"output_dir={folder}/run",
                "backbone.weights=null",
            ),
            *("trainer.compile=true", "trainer.device=cpu", f"trainer.precision={card.precision}", "trainer.workers=0"),
            *overrides,
        ]
        with redirect_stdout(io.StringIO()), compiler.installed(), suppress(_StepReached):
            detector.train(*arguments)
    backward = sum(graph.is_backward for graph in compiler.graphs)
    if backward < 2:
        raise AssertionError(f"The network and the loss each need a backward graph, but {backward} were compiled.")
    return f"{compiler.build()} kernels of {len(compiler.graphs)} graphs build"


def _write_data(root: Path) -> None:
    """Writes the smallest data set that has as many classes as VOC, in YOLO's format."""
    for shade, split in enumerate(("train", "val")):
        (root / split).mkdir(parents=True)
        Image.new("RGB", (500, 375), (200 * shade, 90, 40)).save(root / split / f"{split}.jpg")
        (root / split / f"{split}.txt").write_text("".join(f"{n} 0.5 0.5 0.4 0.3\n" for n in range(VOC_CLASSES)))
    (root / "classes.txt").write_text("".join(f"class{n}\n" for n in range(VOC_CLASSES)))
