"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MAX_NAME_BYTES = 255  # The longest file name that most file systems allow.


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Whenever the process dies, `path` holds either all of its old content or all of its new."""
    partial = path.with_name(f"{path.name}.part")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
