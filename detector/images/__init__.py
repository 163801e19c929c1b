"""Reading images. OpenCV decodes JPEGs, for its speed, and Pillow decodes the other formats."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detector.errors import DetectorError
from detector.images import jpeg
from detector.images.pixels import TURNS, UPRIGHT, to_rgb, turn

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
ImageSource = str | Path | Image.Image | np.ndarray

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ENDINGS = {"JPEG": jpeg.END, "MPO": jpeg.END, "JPEG2000": jpeg.END, "PNG": b"IEND\xaeB`\x82", "GIF": b"\0;"}
_REDUCTIONS = (1, 2, 4, 8)


class Header(NamedTuple):
    stored_size: tuple[int, int]  # width, height
    orientation: int  # EXIF's, from 1 to 8

    @property
    def displayed_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


class ImageError(DetectorError):
    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


def or_error[Result](read: Callable[[Any], Result], path: str | Path) -> Result | ImageError:
    """Returns the error instead of raising it, for callers that go on past a bad file."""
    try:
        return read(path)
    except ImageError as error:
        return error


def read_header(path: str | Path, check_end: bool = True) -> Header:
    """Returns an image's size and orientation.

    With `check_end`, a file that is cut short is an error. Only a file whose end looks wrong is decoded to find out.
    """
    with _failures_named(path), warnings.catch_warnings(action="ignore"), open(path, "rb") as file:  # noqa: PTH123
        length = os.fstat(file.fileno()).st_size
        image = _open(file) if length <= MAX_BYTES else None
        if length > MAX_BYTES or (image and image.width * image.height > MAX_PIXELS):
            raise Image.DecompressionBombError
        if image is None:
            return Header(_decode_deep(file).shape[1::-1], UPRIGHT)
        header = Header(image.size, _orientation(image))
        if check_end and not _end_looks_right(image, file, length):
            file.seek(0)
            if image.format in ("JPEG", "MPO"):
                jpeg.complete(file.read())
            else:
                image.load()
        return header


def read_image(path: str | Path, orientation: int | None = None) -> np.ndarray:
    """Returns (H, W, 3) RGB uint8, turned by `orientation`: by default as the image is displayed."""
    return read_reduced(path, orientation or read_header(path, check_end=False).orientation, at_most=1)[0]


def read_reduced(path: str | Path, orientation: int, at_most: float) -> tuple[np.ndarray, int]:
    """Returns an image, shrunk up to `at_most` times where that makes decoding cheaper, and the factor used."""
    with _failures_named(path):
        data = Path(path).read_bytes()
        if not data.startswith(jpeg.START):
            image = _open(file := io.BytesIO(data))
            return turn(to_rgb(_decode(image) if image else _decode_deep(file)), orientation), 1
        factor = max(factor for factor in _REDUCTIONS if factor <= max(at_most, 1))
        reduction = getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{factor}") if factor > 1 else 0
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduction
        return turn(_decode_with_opencv(jpeg.complete(data), flags), orientation), factor


def as_image(source: ImageSource) -> np.ndarray:
    """Converts a file, a PIL image, or a grey, RGB or RGBA array to upright (H, W, 3) RGB uint8."""
    if isinstance(source, str | Path):
        return read_image(source)
    if isinstance(source, Image.Image):
        with _failures_named(getattr(source, "filename", "") or "PIL image"):
            orientation = _orientation(source)
            return turn(to_rgb(_decode(source)), orientation)
    array = np.asarray(source)
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype not in (np.uint8, np.uint16) or not shaped or not array.size:
        raise DetectorError(
            f"An image must be uint8 or uint16 of shape (H, W, 3), in RGB order, not {array.dtype} {array.shape}."
        )
    return to_rgb(array)


@contextmanager
def _failures_named(path: str | Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ImageError(path, "the image is missing") from None
    except Image.DecompressionBombError:
        raise ImageError(path, f"the image is over the limit of {MAX_PIXELS:,} pixels or {MAX_BYTES:,} bytes") from None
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


def _open(file: BinaryIO) -> Image.Image | None:
    """Returns None for a TIFF that only OpenCV may be able to read, such as one of RGB floats."""
    try:
        return Image.open(file, formats=tuple(_FORMATS))
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(4) not in _TIFF_STARTS:
            raise
        return None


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
    if image.format == "TIFF":
        tags, names = image.tag_v2, ExifTags.Base
        starts = tags.get(names.StripOffsets) or tags.get(names.TileOffsets, ())
        counts = tags.get(names.StripByteCounts) or tags.get(names.TileByteCounts, ())
        return max(map(sum, zip(starts, counts, strict=False)), default=length + 1) <= length
    return image.format == "WEBP"  # Opening one checks its length.


def _decode(image: Any) -> np.ndarray:
    """Returns a Pillow image's pixels as grey, RGB or RGBA, at the depth that the file has."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    # Pillow keeps only the top 8 bits of 16-bit colour. `tile` describes the file until the image has been loaded.
    if image.format in ("PNG", "TIFF") and image.tile and ";16" in str(image.tile[0][3]):
        return _decode_deep(image.fp)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return np.array(image if image.mode == mode else image.convert(mode))


def _decode_deep(file: BinaryIO) -> np.ndarray:
    file.seek(0)
    pixels = _decode_with_opencv(file.read(), cv2.IMREAD_UNCHANGED)
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.ndim == 3 else pixels  # OpenCV's order is BGRA.


def _decode_with_opencv(data: bytes, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels
