#!/usr/bin/env bash
# Installs the project into .venv, with the extra named by $1 if any. Does nothing once that is done.
# TORCH_BUILD picks a build of torch other than PyPI's, such as cpu or cu126. Later calls keep it.
set -euo pipefail
cd "$(dirname "$0")/.."
build="${TORCH_BUILD:-}"
if ! [[ $build =~ ^(cpu|cu[0-9]+|rocm[0-9.]+)?$ ]]; then
    echo "TORCH_BUILD must be cpu or a CUDA build such as cu126, not '$build'." >&2
    exit 2
fi
stamp=".venv/setup${1:+-$1}.cfg"
[ "$build" = "$(cat .venv/torch-build 2>/dev/null)" ] && build=
[ -z "$build" ] && cmp -s setup.cfg "$stamp" && exit 0
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
if [ -n "$build" ]; then
    # Forced, because pip takes any build of a version for any other. The versions are those of setup.cfg.
    # shellcheck disable=SC2046
    .venv/bin/python -m pip install --force-reinstall --index-url "https://download.pytorch.org/whl/$build" \
        $(grep -E '^ +torch(vision)?[<>=]' setup.cfg)
    echo "$build" >.venv/torch-build
fi
.venv/bin/python -m pip install --editable ".${1:+[$1]}"
cp setup.cfg "$stamp"
