"""Tells a JPEG that lacks only its end marker from one that lacks pixels, which decoders would paint grey."""

import io

from PIL import Image

START, SCAN, END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
COEFFICIENTS = 64  # In each block of each colour channel.
# Arbitrary data, and more of it after each of the eight restart markers at which a decoder may pick up again.
_FILLER = b"\x5a" * 16 + b"".join(bytes([0xFF, 0xD0 + number]) + b"\x5a" * 16 for number in range(8))


def complete(data: bytes) -> bytes:
    """Returns a JPEG with its end marker. Raises EOFError if more than that is missing."""
    if data.endswith(END) or data.rfind(END) > data.rfind(SCAN):
        return data
    if data.endswith(bytes(64)):  # An unfinished download may have been given its full length in zeros.
        data = data.rstrip(b"\0")
    data = data.removesuffix(END[:1])
    # If all the pixels are there, the decoder never uses what follows them.
    plain, filled = (Image.open(io.BytesIO(data + filler + END)).tobytes() for filler in (b"", _FILLER))
    if plain != filled or not _has_every_scan(data):
        raise EOFError
    return data + END


def _has_every_scan(data: bytes) -> bool:
    """A progressive JPEG that is cut between two scans decodes without complaint, but blurred."""
    image = Image.open(file := io.BytesIO(data))
    if "progressive" not in image.info:
        return True
    first_scan, finished = data.rfind(SCAN, 0, file.tell()), 0
    for scan in data[first_scan:].partition(END)[0].split(SCAN)[1:]:
        channels = scan[2]
        first, last, bits = scan[3 + 2 * channels : 6 + 2 * channels]
        if bits & 0x0F == 0:  # The scan brings these coefficients' lowest bit.
            finished += channels * (last - first + 1)
    return finished >= COEFFICIENTS * len(image.getbands())
