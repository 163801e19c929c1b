"""Telling which images are the same."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.runtime.parallel import map_files

BLOCK_BYTES = 4096
_COMPRESSED = (b"\xff\xd8", b"\x89PNG", b"RIFF")  # How JPEG, PNG and WebP files start.
_ROBOFLOW_COPY = re.compile(r"(?i)(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))*\.rf\.\w+")


def content_digests(paths: Sequence[str]) -> np.ndarray:
    """(N,) int64, equal for files with the same content. Checkpoints store these, so the recipe must not change."""
    return np.frombuffer(b"".join(map_files(_digest, paths)), "<i8").astype(np.int64)


def _digest(path: str) -> bytes:
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            content = file.read(BLOCK_BYTES)
            # Any change to a compressed image shifts the bytes after it, so a few blocks and the size stand for all.
            if size > 3 * BLOCK_BYTES and content.startswith(_COMPRESSED):
                for start in (size // 2, size - BLOCK_BYTES):
                    file.seek(start)
                    content += file.read(BLOCK_BYTES)
            elif size > len(content):
                content += file.readall()
    except OSError:
        size, content = -1, os.fsencode(path)  # A file that cannot be read equals no other.
    return hashlib.sha256(b"%d:%b" % (size, content)).digest()[:8]


def roboflow_source(name: str) -> str | None:
    """`X` for Roboflow's altered copies of one image, which it calls `X_jpg.rf.HASH`."""
    match = _ROBOFLOW_COPY.match(name)
    return match[1] if match else None
