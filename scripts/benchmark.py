"""Times one stage of detector beside its fastest peer, and checks that the two do the same work.

Each result is a line of JSON: `ours` and `peer` are rates in `unit`, and a `ratio` above 1 is faster.
"""

import argparse
import json
import logging
import math
import sys
from pathlib import Path
from typing import Any

from benchmarks import indexing, inference, losses, training
from benchmarks.common import Bench, Result
from detector.cli.failures import explained

MAIN_STAGES = {
    "loader": training.loader,
    "ssd-loss": losses.ssd_loss,
    "yolo-loss": losses.yolo_loss,
    "nms": inference.nms,
    "score": inference.score,
    "train-ssd300": training.train_ssd300,
    "train-yolov2": training.train_yolov2,
    "eval": inference.evaluate,
}
STAGES = MAIN_STAGES | {
    "predict": inference.predict,
    "int8": inference.int8,
    "report": inference.report,
    "windows": training.windows,
    "index": indexing.index,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=[*STAGES, "all"], help=f"all: {', '.join(MAIN_STAGES)}")
    parser.add_argument("--data", type=Path, required=True, help="holds VOCdevkit/ and results/voc07-yolov2/")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each side")
    parser.add_argument("--batch-size", type=int, help="default: 32; on a CPU, 4 for the stages that run a network")
    parser.add_argument("--classes", type=int, default=20, help="for the losses and nms")
    parser.add_argument("--boxes", type=int, help="random boxes an image in place of VOC's, for the losses and nms")
    parser.add_argument("--megapixels", type=float, help="enlarge the loader's images to this")
    parser.add_argument("--set", nargs="+", default=[], dest="overrides", metavar="KEY=VALUE", help="train.py's keys")
    options = vars(parser.parse_args())
    stage = options.pop("stage")
    logging.getLogger("detector").setLevel(logging.ERROR)
    bench = Bench(**options)
    print(bench.hardware(), file=sys.stderr)

    results = {name: emit(name, STAGES[name](bench)) for name in (MAIN_STAGES if stage == "all" else [stage])}
    if stage == "all":
        # Geometric means, so that their ratio is the mean of the stages' ratios.
        ours, peer = (math.prod(r[side] for r in results.values()) ** (1 / len(results)) for side in ("ours", "peer"))
        emit("all", Result(ours, peer, "geometric mean", {name: result["ratio"] for name, result in results.items()}))


def emit(stage: str, result: Result) -> dict[str, Any]:
    line = {"stage": stage, "ours": result.ours, "peer": result.peer, "ratio": result.ours / result.peer}
    line |= {"unit": result.unit, **result.details}
    rounded = {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in line.items()}
    print(json.dumps(rounded), flush=True)
    return rounded


if __name__ == "__main__":
    with explained():
        main()
