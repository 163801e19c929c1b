#!/usr/bin/env bash
# Installs the project into .venv, with the extra named by $1 if any. Does nothing once that is done.
set -euo pipefail
cd "$(dirname "$0")/.."
stamp=".venv/setup${1:+-$1}.cfg"
cmp -s setup.cfg "$stamp" && exit 0
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --editable ".${1:+[$1]}"
cp setup.cfg "$stamp"
