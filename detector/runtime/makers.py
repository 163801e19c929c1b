"""The record of which files and folders in an output folder are ours, and which verb makes each."""

import json
from pathlib import Path

from filelock import FileLock

from detector.runtime.files import write_whole

MAKERS_FILE = ".detector-outputs.json"


def read_makers(folder: Path) -> dict[str, str]:
    try:
        return json.loads((folder / MAKERS_FILE).read_bytes())
    except (FileNotFoundError, PermissionError, ValueError):
        return {}


def add_makers(folder: Path, makers: dict[str, str]) -> None:
    with FileLock(folder / f"{MAKERS_FILE}.lock"):
        write_whole(folder / MAKERS_FILE, json.dumps(read_makers(folder) | makers, indent=1))
