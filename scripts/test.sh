#!/usr/bin/env bash
# Sets up with every extra and peer that the tests need, then runs them. Takes pytest's arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh dev
# Without what they ask for: an older NumPy, telemetry, and an OpenCV that would overwrite the headless one.
.venv/bin/python -m pip install --quiet --no-deps openvino trackers
# A process on each core, with one thread each: most tests are too small to use a second.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m "not slow" "$@"
