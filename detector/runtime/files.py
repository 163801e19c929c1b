"""Writing a file whole or not at all."""

import glob
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

MAX_NAME_BYTES = 255  # The longest file name that most file systems allow.
MAX_PARTIAL_STEM = 50  # Characters, of up to four bytes each.
ABANDONED_AFTER_SECONDS = 3600


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Whenever a process dies, and however many write at once, `path` holds all of its old content or of one's new."""
    stem = f".{path.name[:MAX_PARTIAL_STEM]}"
    _remove_abandoned(path.parent, stem)
    partial = path.with_name(f"{stem}.{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """`atomic_write` for content that is in memory. Text is written as UTF-8."""
    with atomic_write(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _remove_abandoned(folder: Path, stem: str) -> None:
    """Removes what killed processes left, which for a checkpoint is large."""
    for partial in folder.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 16}.part"):
        with suppress(FileNotFoundError):  # Its writer has just finished.
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                partial.unlink()
