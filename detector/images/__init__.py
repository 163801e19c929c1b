"""Reading images. OpenCV decodes JPEGs, for its speed, tifffile decodes TIFFs, and Pillow decodes the rest."""

import io
import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detector.errors import DetectorError
from detector.images import jpeg, png, tiff
from detector.images.levels import PixelRange, data_set_range
from detector.images.pixels import TURNS, UPRIGHT, Raster, as_raster, levels_of, to_rgb, turn

log = logging.getLogger(__name__)

# Pillow's name for each format that is read, and its suffixes. A file's content decides which it is.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "BMP": (".bmp", ".dib"),
    "TIFF": (".tif", ".tiff"),
    "GIF": (".gif",),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2", ".j2k", ".jpf", ".jpx"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    "QOI": (".qoi",),
    "TGA": (".tga",),
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
UNREADABLE_SUFFIXES = (
    ".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".dcm", ".dicom", ".psd", ".svg", ".pcx",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip
MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
MAX_DECODED_BYTES = 2 * MAX_BYTES
MAX_LOST_SHARE = 0.05  # Of a JPEG or PNG that is cut short.
# A data set's range is measured on this many images, or on fewer once they have held this many pixels.
RANGE_SAMPLE_IMAGES, RANGE_SAMPLE_PIXELS = 100, 1_000_000_000
_REDUCTIONS = (1, 2, 4, 8)  # The factors by which JPEG's decoder can shrink an image, and so save time.
ImageSource = str | Path | bytes | Image.Image | np.ndarray

_ARRAY_TYPES = ("uint8", "uint16", "int16", "int32", "float32")
_ENDINGS = {"JPEG": jpeg.END, "MPO": jpeg.END, "JPEG2000": jpeg.END, "PNG": png.END, "GIF": b"\0;"}


class Header(NamedTuple):
    stored_size: tuple[int, int]  # width, height
    orientation: int  # EXIF's, from 1 to 8
    lost_share: float = 0  # Of an image that is cut short.
    unused_bands: int = 0

    @property
    def displayed_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


class ImageError(DetectorError):
    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def or_error[Key, Result](read: Callable[[Key], Result], image: Key) -> Result | ImageError:
    """Returns the error instead of raising it, for callers that go on past a bad file."""
    try:
        return read(image)
    except ImageError as error:
        return error


def describe_loss(share: float) -> str:
    return f"the image is cut short, and is used as far as it goes: about {max(share, 0.001):.1%} is missing"


def read_header(path: str | Path, check_end: bool = True) -> Header:
    """Returns an image's size and orientation.

    With `check_end`, a file that has lost more than its last few rows is an error. Only a file whose end looks wrong
    is decoded to find out.
    """
    with _failures_named(path), Path(path).open("rb") as file:
        return _header(file, check_end)


def read_image(path: str | Path, orientation: int | None = None, pixel_range: PixelRange | None = None) -> np.ndarray:
    """Returns (H, W, 3) RGB uint8, turned by `orientation`: by default as the image is displayed.

    An image of more than 8 bits is scaled by `pixel_range`, or else by a range of its own. One that is cut short is
    named in a warning, unless an `orientation` shows that the caller has read its header and knows.
    """
    with _failures_named(path), Path(path).open("rb") as file:
        return _read(file, orientation or _first_look(file, path), 1, pixel_range)


def read_reduced(
    path: str | Path, orientation: int, at_most: float, pixel_range: PixelRange | None = None
) -> tuple[np.ndarray, int]:
    """Returns an image, shrunk up to `at_most` times by averaging blocks of pixels, and the factor used."""
    factor = reduction_for(at_most)
    with _failures_named(path), Path(path).open("rb") as file:
        return _read(file, orientation, factor, pixel_range), factor


def reduction_for(at_most: float) -> int:
    return max(factor for factor in _REDUCTIONS if factor <= max(at_most, 1))


def as_image(source: ImageSource, pixel_range: PixelRange | None = None) -> np.ndarray:
    """Converts a file, its bytes, a PIL image, or a grey, RGB or RGBA array to upright (H, W, 3) RGB uint8."""
    if isinstance(source, str | Path):
        return read_image(source, pixel_range=pixel_range)
    if isinstance(source, bytes):
        with _failures_named(name := f"An image of {len(source):,} bytes"):
            return _read(content := io.BytesIO(source), _first_look(content, name), 1, pixel_range)
    if isinstance(source, Image.Image):
        with _failures_named(getattr(source, "filename", "") or "PIL image"):
            orientation = _orientation(source)
            file = _unread_file(source)
            return turn(to_rgb(_decode(file) if file else _decode_with_pillow(source), pixel_range), orientation)
    array = np.asarray(source)
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype.name not in _ARRAY_TYPES or not shaped or not array.size:
        raise DetectorError(
            f"An image must be of shape (H, W, 3), in RGB order, and one of {', '.join(_ARRAY_TYPES)}, "
            f"not {array.dtype} {array.shape}."
        )
    return to_rgb(as_raster(array), pixel_range)


def measure_range(paths: Sequence[str]) -> PixelRange | None:
    """The values that become black and white in a data set, from a fixed sample. None if it has only 8-bit images."""
    measured, pixels = [], 0
    for number in random.Random(0).sample(range(len(paths)), min(len(paths), RANGE_SAMPLE_IMAGES)):
        # Indexing is what reports a bad file.
        with suppress(ImageError), _failures_named(path := paths[number]), Path(path).open("rb") as file:
            if pixels < RANGE_SAMPLE_PIXELS and _is_deep(file):
                raster = _decode(file)
                pixels += raster.colors[..., 0].size
                if levels := levels_of(raster):
                    measured.append(levels)
                del raster  # Two large images need not be held at once.
    return data_set_range(measured) if measured else None


def _header(file: BinaryIO, check_end: bool = True) -> Header:
    length = file.seek(0, os.SEEK_END)
    if tiff.is_tiff(file):
        with tiff.opened(file) as content:
            _check_limits(length, content.size, content.decoded_bytes)
            return Header(content.size, UPRIGHT, unused_bands=content.unused_bands)  # Decoding turns a TIFF.
    with warnings.catch_warnings(action="ignore"):
        image = _open(file)
        _check_limits(length, image.size)
        header = Header(image.size, _orientation(image))
        if not check_end or _end_looks_right(image, file, length):
            return header
        if image.format in ("JPEG", "MPO", "PNG"):
            return header._replace(lost_share=_complete(file)[1])
        image.load()
        return header


def _check_limits(file_bytes: int, size: tuple[int, int], decoded_bytes: int = 0) -> None:
    if file_bytes > MAX_BYTES or size[0] * size[1] > MAX_PIXELS or decoded_bytes > MAX_DECODED_BYTES:
        raise Image.DecompressionBombError


def _first_look(file: BinaryIO, name: str | Path) -> int:
    """Checks a file whose header nobody has read, and returns its orientation."""
    header = _header(file)
    if header.lost_share:
        _warn_once(f"{name}: {describe_loss(header.lost_share)}.")
    return header.orientation


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _read(file: BinaryIO, orientation: int, factor: int, pixel_range: PixelRange | None) -> np.ndarray:
    if not _is_jpeg(file):
        return _reduced(turn(to_rgb(_decode(file), pixel_range), orientation), factor)
    data, lost_share = _complete(file)
    if lost_share:  # OpenCV would print a complaint at every epoch.
        return _reduced(turn(to_rgb(_decode_with_pillow(_open(io.BytesIO(data))), None), orientation), factor)
    reduction = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{factor}") if factor > 1 else 0
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduction
    return turn(_decode_with_opencv(data, flags), orientation)


def _reduced(image: np.ndarray, factor: int) -> np.ndarray:
    """As JPEG's decoder does it: the last block of a row or a column counts even if it is not whole."""
    if factor == 1:
        return image
    below, right = (-side % factor for side in image.shape[:2])
    if below or right:
        image = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)
    return cv2.resize(image, (image.shape[1] // factor, image.shape[0] // factor), interpolation=cv2.INTER_AREA)


@contextmanager
def _failures_named(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ImageError(path, "the image is missing") from None
    except Image.DecompressionBombError:
        limits = f"{MAX_PIXELS:,} pixels, {MAX_BYTES:,} bytes on disk or {MAX_DECODED_BYTES:,} in memory"
        raise ImageError(path, f"the image is over the limit of {limits}") from None
    except UnidentifiedImageError:
        if (suffix := Path(path).suffix.lower()) in UNREADABLE_SUFFIXES:
            raise ImageError(path, f"{suffix} images cannot be read; convert it to JPEG or PNG") from None
        raise ImageError(path, f"the image is corrupt, or is not one of {', '.join(_FORMATS)}") from None
    except MemoryError:
        raise
    except Exception as error:  # Given a damaged file, decoders raise nearly anything.
        if isinstance(error, OSError) and error.errno:
            raise ImageError(path, f"the image cannot be read ({error.strerror})") from None
        raise ImageError(path, "the image is corrupt or cut short") from error


def _open(file: BinaryIO) -> Image.Image:
    return Image.open(file, formats=tuple(_FORMATS))


def _is_jpeg(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(len(jpeg.START)) == jpeg.START


def _complete(file: BinaryIO) -> tuple[bytes, float]:
    """Returns a file's content, mended if it is a JPEG or PNG that lacks its last few rows, and the share lost."""
    file.seek(0)
    data, lost_share = file.read(), 0.0
    if data.startswith(jpeg.START):
        data, lost_share = jpeg.complete(data)
    elif data.startswith(png.START):
        data, lost_share = png.complete(data)
    if lost_share > MAX_LOST_SHARE:
        raise EOFError
    return data, lost_share


def _orientation(image: Image.Image) -> int:
    # Asked for EXIF that it has not met yet, Pillow decodes a whole PNG to look for it. Decoders turn TIFFs themselves.
    orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
    return orientation if orientation in TURNS else UPRIGHT


def _end_looks_right(image: Any, file: BinaryIO, length: int) -> bool:
    """Whether the file has its format's end marker, or the length that its header states."""
    if ending := _ENDINGS.get(image.format):
        file.seek(length - len(ending))
        return file.read() == ending
    if image.format == "BMP":
        file.seek(2)
        return int.from_bytes(file.read(4), "little") == length
    return image.format == "WEBP"  # Opening one checks its length.


def _is_deep(file: BinaryIO) -> bool:
    """Whether the header states a number type other than 8-bit."""
    if tiff.is_tiff(file):
        with tiff.opened(file) as content:
            return content.has_plain_bands and content.is_deep
    return not _is_jpeg(file) and (_is_deep_grey(image := _open(file)) or _is_deep_png(image))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_png(image: Any) -> bool:
    return image.format == "PNG" and ";16" in str(image.tile[0][3])


def _unread_file(image: Any) -> BinaryIO | None:
    """The file behind a Pillow image that has not been loaded, if Pillow might drop some of its bits or tags."""
    return image.fp if image.format in ("PNG", "TIFF") and image.tile and image.tell() == 0 else None


def _decode(file: BinaryIO) -> Raster:
    if tiff.is_tiff(file):
        with tiff.opened(file) as content:
            return content.decode() if content.has_plain_bands else _decode_with_pillow(_open(file))
    data, _ = _complete(file)
    image = _open(io.BytesIO(data))
    if _is_deep_png(image) and not _is_deep_grey(image):  # Pillow keeps only the top 8 bits of 16-bit colour.
        bgr, alpha, *_ = as_raster(_decode_with_opencv(data, cv2.IMREAD_UNCHANGED))
        return Raster(bgr[..., ::-1], alpha)
    return _decode_with_pillow(image)


def _decode_with_pillow(image: Image.Image) -> Raster:
    if _is_deep_grey(image):
        return as_raster(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return as_raster(np.array(image if image.mode == mode else image.convert(mode)))


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels
