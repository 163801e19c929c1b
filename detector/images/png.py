"""Mends a PNG that is cut short, and tells how much it has lost."""

import struct
import zlib

START, END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.
# The first column, the first row and the steps between them, for each pass of an interlaced image.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def complete(data: bytes) -> tuple[bytes, float]:
    """Returns a PNG that decoders accept, with zeros for the pixels that are missing, and the share of those."""
    if data.rfind(END) > 0:
        return data, 0
    data = data.rstrip(b"\0")  # An unfinished download may have been given its full length in zeros.
    head, compressed, start = [START], [], len(START)
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind == b"IDAT":
            compressed.append(data[start + 8 : start + 8 + length])
        elif not compressed:
            head.append(data[start : start + 12 + length])
        start += 12 + length
    expected = _decompressed_length(head[1])
    rows = zlib.decompressobj().decompress(b"".join(compressed), expected)
    pixels = _chunk(b"IDAT", zlib.compress(rows.ljust(expected, b"\0"), level=1))
    return b"".join([*head, pixels, _chunk(b"IEND", b"")]), 1 - len(rows) / expected


def _decompressed_length(header: bytes) -> int:
    width, height, bits, color_type, is_interlaced = struct.unpack_from(">IIBBxxB", header, 8)
    length = 0
    for x, y, x_step, y_step in _PASSES if is_interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(x, width, x_step)):
            row_bytes = (columns * bits * _CHANNELS[color_type] + 7) // 8
            length += len(range(y, height, y_step)) * (1 + row_bytes)  # A row starts with the number of its filter.
    return length


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
