"""Telling which images are the same, or all but the same."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detector.images import UPRIGHT, ImageError, read_header, read_reduced
from detector.runtime.console import progress
from detector.runtime.parallel import map_ahead, map_files

BLOCK_BYTES = 4096
THUMBNAIL_SIDE = 16
MAX_DIFFERENCE = 0.2  # Between the thumbnails of near-identical images, as a share of their contrast.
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


def thumbnails(paths: Sequence[str]) -> np.ndarray:
    """(N, THUMBNAIL_SIDE ** 2) grey levels, which are NaN for an image that cannot be read."""
    levels = np.empty((len(paths), THUMBNAIL_SIDE**2))
    with progress("Looking for near-identical images", len(paths)) as advance:
        for row, thumbnail in enumerate(map_ahead(_thumbnail, paths)):
            levels[row] = thumbnail
            advance(1)
    return levels


def _thumbnail(path: str) -> np.ndarray:
    try:
        image, _ = read_reduced(path, UPRIGHT, at_most=min(read_header(path).stored_size) / (4 * THUMBNAIL_SIDE))
    except ImageError:
        return np.full(THUMBNAIL_SIDE**2, np.nan)
    small = cv2.resize(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return small.sum(axis=2).ravel() // 3


def look_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(A, B) bool: which of two lists of thumbnails are near-identical, as the frames of one shot are."""
    # The levels are whole numbers, so these sums are exact, and every machine makes the same groups.
    pixels = first.shape[1]
    (mean, square), (other_mean, other_square) = (
        (levels.sum(axis=1) / pixels, (levels**2).sum(axis=1) / pixels) for levels in (first, second)
    )
    squared_difference = square[:, None] + other_square - 2 * (first @ second.T) / pixels
    squared_difference -= 0.9 * (mean[:, None] - other_mean) ** 2  # A change of exposure counts for little.
    variance = np.minimum((square - mean**2)[:, None], other_square - other_mean**2)
    return squared_difference <= MAX_DIFFERENCE**2 * variance
