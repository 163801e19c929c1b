"""Mends a JPEG that is cut short, and tells how much it has lost."""

import io
from typing import Any

import numpy as np
from PIL import Image

START, SCAN, END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
COEFFICIENTS = 64  # In each block of each colour channel.
LAST_SCAN_SHARE = 0.4  # Of a progressive file's data, roughly. Every block has had most of its detail before.
# Arbitrary data, and more of it after each of the eight restart markers at which a decoder may pick up again.
_FILLER = b"\x5a" * 16 + b"".join(bytes([0xFF, 0xD0 + number]) + b"\x5a" * 16 for number in range(8))


def complete(data: bytes) -> tuple[bytes, float]:
    """Returns a JPEG with its end marker, and the share of the image that is missing, which decoders paint grey."""
    if data.endswith(END) or data.rfind(END) > data.rfind(SCAN):
        return data, 0
    if data.endswith(bytes(64)):  # An unfinished download may have been given its full length in zeros.
        data = data.rstrip(b"\0")
    data = data.removesuffix(END[:1])
    image = Image.open(file := io.BytesIO(data))
    is_progressive = "progressive" in image.info
    scans = data[data.rfind(SCAN, 0, file.tell()) :].partition(END)[0].split(SCAN)[1:]
    if _finished_coefficients(scans, is_progressive) < COEFFICIENTS * len(image.getbands()):
        return data + END, 1  # It would decode without complaint, but blurred or without colour.
    return data + END, _lost_of_last_scan(data, image) * (LAST_SCAN_SHARE if is_progressive else 1)


def _finished_coefficients(scans: list[bytes], is_progressive: bool) -> int:
    finished = 0
    for scan in scans:
        channels = scan[2]
        first, last, bits = scan[3 + 2 * channels : 6 + 2 * channels] if is_progressive else (0, COEFFICIENTS - 1, 0)
        if bits & 0x0F == 0:  # The scan brings these coefficients' lowest bit.
            finished += channels * (last - first + 1)
    return finished


def _lost_of_last_scan(data: bytes, image: Any) -> float:
    """Decodes the data with two different endings. Blocks that the file holds come out the same."""
    plain, filled = (np.atleast_3d(Image.open(io.BytesIO(data + filler + END))) for filler in (b"", _FILLER))
    differs = (plain != filled).any(axis=2)
    block_height = 8 * max(vertical for _, _, vertical, _ in image.layer)
    differs[block_height - 1 :: block_height] = False  # Colours are smoothed with those of the blocks below.
    if not differs.any():
        return 0
    top = differs.any(axis=1).argmax() // block_height * block_height
    blocks = differs[top : top + block_height]
    return float(1 - (top * image.width + blocks.any(axis=0).argmax() * len(blocks)) / differs.size)
