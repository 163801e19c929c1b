#!/usr/bin/env bash
# Sets up, then finds COCO's objects in an image, a folder or a video. Takes that path, and then predict's keys.
set -euo pipefail
root="$(dirname "$0")/.."
source="${1:?name an image, a folder or a video}"
bash "$root/scripts/setup.sh"
exec "$root/.venv/bin/python" -m detector predict checkpoint=ssd300-coco "source=$source" "${@:2}"
