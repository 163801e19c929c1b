"""TIFFs, whose tags say which bands are colours, which is transparency, and which value stands for no data."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from detector.images.pixels import TURNS, UPRIGHT, Raster, strips

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_BANDS = 16  # Of an array that was saved as pages.
BUFFER_BYTES = 1 << 24

# It would remark on the same tags at every epoch, and does not name the file.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Tiff:
    """The first image in a file."""

    def __init__(self, file: tifffile.TiffFile) -> None:
        self._file = file
        self._page: Any = file.pages.first
        page = self._page
        self.height, self.width, self.bands = page.imagelength, page.imagewidth, page.samplesperpixel
        # Given an (H, W, 5) array and no hint, tifffile and scikit-image write each row as a page of 5 columns.
        self._is_array = (
            file.is_shaped and self.bands == 1 and self.width <= MAX_BANDS < self.height and file.series[0].ndim == 3
        )
        if self._is_array:
            self.height, self.width, self.bands = file.series[0].shape
        self.decoded_bytes = file.series[0].nbytes if self._is_array else page.nbytes
        self.is_deep = page.bitspersample != 8 or page.dtype != np.uint8
        self._orientation = int(page.tags.valueof("Orientation", UPRIGHT))
        extras = enumerate(page.extrasamples, self.bands - len(page.extrasamples))
        self._alphas = {band: kind for band, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED}
        self._colors = [band for band in range(self.bands) if band not in self._alphas]

    @property
    def size(self) -> tuple[int, int]:
        """The width and height after turning."""
        is_transposed = self._orientation in TURNS and TURNS[self._orientation][0]
        return (self.height, self.width) if is_transposed else (self.width, self.height)

    @property
    def has_plain_bands(self) -> bool:
        """False for palettes, CMYK, YCbCr and fax images, which Pillow converts to RGB."""
        is_plain = self._page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
        return is_plain and self._page.bitspersample >= 8

    @property
    def unused_bands(self) -> int:
        return max(len(self._colors) - 3, 0) if self.has_plain_bands else 0

    def decode(self) -> Raster:
        page = self._page
        if self._is_array:
            bands = self._file.series[0].asarray(maxworkers=1)
        else:
            planes = page.asarray(squeeze=False, maxworkers=1, buffersize=BUFFER_BYTES)[:, 0]  # (planes, H, W, bands)
            bands = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        bands = abs(bands) if bands.dtype.kind == "c" else bands  # Radar images are viewed by their amplitude.
        used = self._colors[:3]
        colors = bands[..., : len(used)] if used[-1] < len(used) else bands[..., used]  # A slice copies nothing.
        alpha = bands[..., min(self._alphas)] if self._alphas else None
        stated = page.tags.valueof("GDAL_NODATA")
        no_data = float(stated.replace(",", ".")) if stated else None

        full = {"u": 2**page.bitspersample - 1, "i": 2 ** (page.bitspersample - 1) - 1}.get(bands.dtype.kind, 1)
        if alpha is not None and self._alphas[min(self._alphas)] == EXTRASAMPLE.ASSOCALPHA:
            _undo_premultiplying(colors, alpha, full)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = -1 if bands.dtype.kind == "i" else full  # Any other would overflow.
            np.subtract(white, colors, out=colors)
            no_data = None if no_data is None else white - no_data
        return Raster(colors, alpha, no_data, self._orientation)


def is_tiff(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) in STARTS


@contextmanager
def opened(file: BinaryIO) -> Iterator[Tiff]:
    """Raises EOFError if the file ends before its pixels do."""
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    with tifffile.TiffFile(file) as content:
        page = content.pages.first
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > length or not page.size:
            raise EOFError
        yield Tiff(content)


def _undo_premultiplying(colors: np.ndarray, alpha: np.ndarray, opaque: float) -> None:
    for rows in strips(colors):
        opacity = np.where(alpha[rows] > 0, alpha[rows] / opaque, 1)
        straight = colors[rows] / opacity[..., None]
        colors[rows] = straight if colors.dtype.kind == "f" else straight.round().clip(max=opaque)
