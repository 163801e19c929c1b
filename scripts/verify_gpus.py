"""Proves a machine's GPUs in a few minutes, with nothing to download: right results, exact resume, and scaling."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from detector.errors import DetectorError
from detector.runtime.gpus import machine_has_gpu, require_cuda

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
DEMO_MAP = 0.8
IMAGES_PER_RANK = 32


class Runs:
    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = folder, device

    def train(self, name: str, ranks: int, *overrides: str) -> dict[str, Any]:
        """Runs train.py and returns its last.pt. The device is named, so a run cannot fall back to the CPU."""
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
        places = f"data.root={self.folder}", f"output_dir={self.folder / name}"
        command = [sys.executable, *launcher, str(TRAIN), *places, f"trainer.device={self.device}", *overrides]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"FAILED  {' '.join(command)}\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
        return torch.load(self.folder / name / "last.pt", weights_only=True)

    def learns(self, name: str, ranks: int, *overrides: str) -> bool:
        self.train(name, ranks, "experiment=demo", *overrides)
        score = json.loads((self.folder / name / "metrics.json").read_text())["voc07_map"]
        return self.report(score >= DEMO_MAP, f"{' '.join(overrides)} on {ranks}: voc07_map {score:.3f}")

    def resumes(self, ranks: int) -> bool:
        overrides = "experiment=demo", "trainer.steps=30", "trainer.deterministic=true"
        unbroken = self.train("unbroken", ranks, *overrides)
        stopped_at = self.train("resumed", ranks, *overrides, "trainer.max_minutes=1e-6")["about"]["step"]
        resumed = self.train("resumed", ranks, *overrides)
        same = all(torch.equal(tensor, resumed["weights"][name]) for name, tensor in unbroken["weights"].items())
        return self.report(
            same, f"a run on {ranks} that stopped at step {stopped_at} ends bit for bit as an unbroken one"
        )

    def speed(self, ranks: int, steps: int, *overrides: str) -> float:
        """Returns the images a second over the last three quarters of one run, which leaves out its start."""
        name = f"speed{ranks}"
        length = f"trainer.steps={steps}", f"trainer.eval_every={steps}", "trainer.log_every=10"
        batch = f"trainer.batch_size={IMAGES_PER_RANK * ranks}"
        self.train(name, ranks, *overrides, *length, batch, "trainer.lr=1e-6", "data.test_images=8")
        points = EventAccumulator(str(self.folder / name / "tensorboard")).Reload().Scalars("train/images_per_second")
        return statistics.harmonic_mean(point.value for point in points if point.step > steps // 4)

    def report(self, passed: bool, what: str) -> bool:
        verdict = "FAILED" if not passed else "ok" if self.device == "cuda" else "ok on the CPU:"
        print(f"{verdict:7}", what, flush=True)
        return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ranks", type=int, help="default: one for each GPU, or 2 with --cpu. With no GPU at all, it implies --cpu"
    )
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, which proves nothing about a GPU")
    arguments = parser.parse_args()
    on_gpu = not arguments.cpu and (arguments.ranks is None or machine_has_gpu())
    if on_gpu:
        try:
            require_cuda()
        except DetectorError as error:
            sys.exit(f"FAILED  {error}\n--cpu rehearses the checks on the CPU.")
    ranks = arguments.ranks or (torch.cuda.device_count() if on_gpu else 2)
    if ranks < 1:
        parser.error("--ranks must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(Path(folder), "cuda" if on_gpu else "cpu")
        passed = [runs.learns(model, ranks, f"model={model}") for model in ("ssd300", "yolov2")]
        passed.append(runs.learns("muon", ranks, "recipe.optimizer=muon", "model.loss.priors_per_box=16"))
        passed.append(runs.resumes(ranks))
        if on_gpu:
            passed.append(runs.learns("fp16", ranks, "trainer.precision=fp16", "trainer.compile=true"))
            passed.append(runs.learns("graphs", 1, "trainer.cuda_graphs=true", "trainer.compile=true"))
        steps, model = (800, ["data=shapes", "backbone.weights=null"]) if on_gpu else (40, ["experiment=demo"])
        speeds = {count: runs.speed(count, steps, *model) for count in {1, ranks}}
        efficiency = speeds[ranks] / (ranks * speeds[1])
        print(f"speed   {speeds[1]:.0f} img/s on 1 and {speeds[ranks]:.0f} on {ranks}: {efficiency:.0%} of linear")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
