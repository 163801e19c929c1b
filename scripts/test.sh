#!/usr/bin/env bash
# Sets up with every extra and peer that the tests need, then runs them. Takes pytest's arguments.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh dev
exec .venv/bin/python -m pytest "$@"
