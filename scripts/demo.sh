#!/usr/bin/env bash
# Sets up, then trains and scores a small detector on generated shapes. Takes train.py's keys: model=yolov2.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh
exec .venv/bin/python train.py experiment=demo "$@"
