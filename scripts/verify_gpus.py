"""Proves a machine's GPUs in a few minutes, with nothing to download: right results, exact resume, and scaling."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
DEMO_MAP = 0.8


class Runs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def train(self, name: str, ranks: int, *overrides: str) -> dict[str, Any]:
        """Returns last.pt."""
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
        places = f"data.root={self.folder}", f"output_dir={self.folder / name}"
        command = [sys.executable, *launcher, str(TRAIN), *places, *overrides]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"FAILED  {' '.join(command)}\n{result.stdout[-2000:]}{result.stderr[-4000:]}")
        return torch.load(self.folder / name / "last.pt", weights_only=True)

    def learns(self, name: str, ranks: int, *overrides: str) -> bool:
        self.train(name, ranks, "experiment=demo", *overrides)
        score = json.loads((self.folder / name / "metrics.json").read_text())["voc07_map"]
        return report(score >= DEMO_MAP, f"{' '.join(overrides)} on {ranks}: voc07_map {score:.3f}")

    def resumes(self, ranks: int) -> bool:
        overrides = "experiment=demo", "trainer.steps=30", "trainer.deterministic=true"
        unbroken = self.train("unbroken", ranks, *overrides)
        stopped_at = self.train("resumed", ranks, *overrides, "trainer.max_minutes=1e-6")["about"]["step"]
        resumed = self.train("resumed", ranks, *overrides)
        same = all(torch.equal(tensor, resumed["weights"][name]) for name, tensor in unbroken["weights"].items())
        return report(same, f"a run on {ranks} that stopped at step {stopped_at} ends bit for bit as an unbroken one")

    def speed(self, ranks: int, *overrides: str) -> float:
        """Images a second at 32 for each rank. A short run is subtracted from a long one, to see past the start."""
        batch_size, name = 32 * ranks, f"speed{ranks}"
        overrides = (*overrides, f"trainer.batch_size={batch_size}", "trainer.lr=1e-6", "data.test_images=8")
        short, long = (
            self.train(f"{name}-{steps}", ranks, *overrides, f"trainer.steps={steps}") for steps in (20, 120)
        )
        seconds = long["training"]["history"]["training_seconds"] - short["training"]["history"]["training_seconds"]
        return 100 * batch_size / seconds


def report(passed: bool, what: str) -> bool:
    print("ok     " if passed else "FAILED ", what, flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=torch.cuda.device_count(), help="default: one for each GPU")
    ranks, on_gpu = parser.parse_args().ranks, torch.cuda.is_available()
    if ranks < 1:
        sys.exit("torch sees no GPU. --ranks 2 rehearses the checks on the CPU.")
    with tempfile.TemporaryDirectory() as folder:
        runs = Runs(Path(folder))
        passed = [runs.learns(model, ranks, f"model={model}") for model in ("ssd300", "yolov2")]
        passed.append(runs.learns("muon", ranks, "recipe.optimizer=muon", "model.loss.priors_per_box=16"))
        passed.append(runs.resumes(ranks))
        if on_gpu:
            passed.append(runs.learns("fp16", ranks, "trainer.precision=fp16", "trainer.compile=true"))
            passed.append(runs.learns("graphs", 1, "trainer.cuda_graphs=true", "trainer.compile=true"))
        model = ["data=shapes", "backbone.weights=null"] if on_gpu else ["experiment=demo"]
        speeds = {count: runs.speed(count, *model) for count in {1, ranks}}
        efficiency = speeds[ranks] / (ranks * speeds[1])
        print(f"speed   {speeds[1]:.0f} img/s on 1 and {speeds[ranks]:.0f} on {ranks}: {efficiency:.0%} of linear")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
