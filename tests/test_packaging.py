"""The package, installed away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY

PIP = [sys.executable, "-m", "pip"]
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
# One process for all the verbs, since each would take seconds to import torch.
VERBS = """
import json, sys, detector.cli
assert detector.settings.parts.CONFIG_FOLDER.is_relative_to(sys.argv[1])
for sys.argv[1:] in json.loads(sys.argv[2]):
    detector.cli.main()
"""


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_package_trains_evaluates_predicts_and_exports(route, quick, shapes_folder, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("detector", "configs"):
        shutil.copytree(REPOSITORY / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, source)
    if route == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            subprocess.run([*git, *command], check=True)
        requirement = f"git+{source.as_uri()}"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, requirement], check=True)
    shutil.rmtree(source)

    environment, stored = os.environ | {"PYTHONPATH": str(site)}, ["checkpoint=run/last.pt", "output_dir=out"]
    commands = [
        ["train", *quick, "model=yolov2", "trainer.steps=2", "output_dir=run"],
        ["eval", *stored],
        ["predict", *stored, f"source={shapes_folder / 'test'}"],
        ["export", *stored, f"format={'onnx' if route == 'wheel' else 'darknet'}"],
    ]
    command = [sys.executable, "-c", VERBS, site, json.dumps(commands)]
    result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    exported = "model.onnx" if route == "wheel" else "model.weights"
    assert {"metrics.json", "report.html", "detections.json", exported} <= {path.name for path in Path("out").iterdir()}
    for command in ([site / "bin/detector"], [sys.executable, "-m", "detector"]):
        assert "experiment: demo" in subprocess.check_output([*command, "train", "--help"], env=environment, text=True)
