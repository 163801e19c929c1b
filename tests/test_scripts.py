import json
import subprocess
import sys

import pytest
import yaml

from detector.settings.parts import build
from tests.datasets import exports
from tests.helpers import REPOSITORY, settings_of, write


@pytest.mark.slow
def test_the_runner_records_each_trial_and_a_failure_stops_no_other(quick, tmp_path):
    trials = {"a": ["trainer.steps=2"], "typo": ["trainer.stpes=2"], "b": ["model=yolov2", "trainer.steps=3"]}
    plan = write(tmp_path / "plan.yaml", yaml.safe_dump({"common": quick, "trials": trials}, sort_keys=False))
    command = [sys.executable, REPOSITORY / "scripts/experiments.py", plan, "--output", tmp_path]
    for minutes, expected in [("1e-6", [("stopped", 1)]), ("5", [("finished", 2), ("failed", None), ("finished", 3)])]:
        subprocess.run([*command, "--minutes", minutes], capture_output=True)
        rows = json.loads((tmp_path / "results.json").read_text())
        assert [(row["state"], row.get("steps")) for row in rows] == expected
    assert rows[2]["voc_map"] == round(json.loads((tmp_path / "b/metrics.json").read_text())["voc_map"], 4)
    assert "Did you mean trainer.steps" in rows[1]["error"]


@pytest.mark.parametrize("path", sorted((REPOSITORY / "scripts/plans").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_planned_trial_has_sound_settings(path):
    plan = yaml.safe_load(path.read_text())
    for overrides in plan["trials"].values():
        config = settings_of(*plan["common"], *overrides, "fit=false")
        settings = build(config["trainer"])
        assert (
            build(config["recipe"]).schedule_for(5011, settings.batch_size, settings.steps, settings.epochs).steps > 10
        )


def test_the_benchmark_ends_with_a_line_of_json(tmp_path):
    exports.devkit(tmp_path, {"test": {"d": exports.SCENES["val"]["d"]}})
    write(tmp_path / "results/voc07-yolov2/cat.txt", "d 0.9 1 13 48 48\nd 0.95 1 1 4 4\n")
    command = [sys.executable, REPOSITORY / "scripts/benchmark.py", "score", "--data", tmp_path, "--seconds", "0.01"]
    result = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert result["stage"] == "score"
    assert result["ratio"] == pytest.approx(result["ours"] / result["peer"], rel=0.01)
