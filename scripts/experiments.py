"""Runs a plan's trials back to back in one process, and tabulates mAP against training time.

A plan is YAML: `common`, a list of train.py's overrides, and `trials`, a list of more for each name. The same
command again passes over finished trials and resumes a stopped one.
"""

import argparse
import gc
import json
import sys
import time
from pathlib import Path
from typing import Any

import yaml

import detector
from detector.cli.failures import explained
from detector.errors import DetectorError
from detector.models.checkpoint import read_checkpoint

SCORES = ("voc07_map", "voc_map", "coco_ap50", "coco_ap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every trial, such as data.root=DIR")
    parser.add_argument("--minutes", type=float, required=True, help="the budget for all the trials")
    parser.add_argument("--output", type=Path, help="default: runs/ and the plan's name")
    options = parser.parse_intermixed_args()
    common, trials = read_plan(options.plan)
    folder = options.output or Path("runs") / options.plan.stem
    folder.mkdir(parents=True, exist_ok=True)

    rows, deadline = [], time.monotonic() + 60 * options.minutes
    for name, overrides in trials.items():
        minutes_left = max((deadline - time.monotonic()) / 60, 1e-6)
        limits = f"trainer.max_minutes={minutes_left}", f"output_dir={folder / name}"
        rows.append(
            {"trial": name, "overrides": overrides} | run_trial([*common, *overrides, *options.overrides, *limits])
        )
        (folder / "results.json").write_text(json.dumps(rows, indent=1))
        (folder / "results.md").write_text(table(rows))
        if rows[-1]["state"] == "stopped":
            break
    print(table(rows))
    sys.exit(any(row["state"] == "failed" for row in rows))


def read_plan(path: Path) -> tuple[list[str], dict[str, list[str]]]:
    try:
        plan = yaml.load(path.read_bytes(), yaml.BaseLoader)
        common, trials = plan.get("common", []), plan["trials"]
        if all(
            isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
            for entries in (common, *trials.values())
        ):
            return common, trials
    except (yaml.YAMLError, AttributeError, KeyError) as error:
        raise DetectorError(f"{path} is not a plan with `trials`: {error}") from None
    raise DetectorError(f"In {path}, `common` and each trial must be a list of key=value.")


def run_trial(overrides: list[str]) -> dict[str, Any]:
    try:
        run = detector.train(*overrides)
    except DetectorError as error:
        print(f"Error: {error}", file=sys.stderr)
        return {"state": "failed", "error": str(error)}
    finally:
        gc.collect()  # Frees the trial's GPU memory.
    last = read_checkpoint(run.folder / "last.pt")
    row = {"steps": last["about"]["step"], "seconds": round(last["training"]["history"]["training_seconds"])}
    if run.stopped_by:
        return row | {"state": "stopped"}
    return row | {"state": "finished", **{name: round(run.metrics[name], 4) for name in SCORES if name in run.metrics}}


def table(rows: list[dict[str, Any]]) -> str:
    columns = ["trial", *SCORES, "seconds", "steps", "state"]
    lines = [columns, ["---"] * len(columns), *([str(row.get(name, "")) for name in columns] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


if __name__ == "__main__":
    with explained():
        main()
