"""Reading pictures."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from detector.errors import DetectorError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".jfif", ".gif", ".avif", ".mpo")
UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".nef", ".arw", ".dcm", ".psd", ".svg")
MAX_PIXELS = 150_000_000
MAX_BYTES = 1 << 30
UPRIGHT = 1
Result = TypeVar("Result")
PictureSource = str | Path | Image.Image | np.ndarray

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_JPEG_START = b"\xff\xd8"
_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
# For each EXIF orientation: whether to transpose, and then which axes to reverse.
_TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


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


def or_error(read: Callable[[Any], Result], path: str | Path) -> Result | ImageError:
    """For callers that go on past a bad file."""
    try:
        return read(path)
    except ImageError as error:
        return error


def read_header(path: str | Path) -> Header:
    """A picture's size and orientation, without decoding it."""
    too_large = ImageError(path, f"the image is over the limit of {MAX_PIXELS:,} pixels or {MAX_BYTES:,} bytes")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS or Path(path).stat().st_size > MAX_BYTES:
                raise too_large
            # Asked for EXIF that it has not met yet, Pillow decodes a whole PNG to look for it.
            orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else None
            return Header(image.size, orientation if orientation in _TURNS else UPRIGHT)
    except FileNotFoundError:
        raise ImageError(path, "the image is missing") from None
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise ImageError(path, f"the image is corrupt, or is not one of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise ImageError(path, f"the image cannot be read ({error})") from None


def read_image(path: str | Path, orientation: int | None = None) -> np.ndarray:
    """(H, W, 3) RGB uint8, turned by `orientation`: by default as the picture is displayed."""
    return read_reduced(path, orientation or read_header(path).orientation, at_most=1)[0]


def as_picture(source: PictureSource) -> np.ndarray:
    """A file, a PIL image, or a grey, RGB or RGBA array -> (H, W, 3) RGB uint8, upright."""
    if isinstance(source, str | Path):
        return read_image(source)
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        # Pillow would clip 16 bits to 8, where files are scaled.
        source = (
            (np.asarray(upright) >> 8).astype(np.uint8)
            if upright.mode.startswith("I")
            else np.asarray(upright.convert("RGB"))
        )
    array = np.asarray(source)
    array = array[..., None] if array.ndim == 2 else array
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise DetectorError(
            f"A picture must be uint8 of shape (H, W, 3), in RGB order, not {array.dtype} {array.shape}."
        )
    return np.ascontiguousarray(array.repeat(3, axis=2) if array.shape[2] == 1 else array[..., :3])


def read_reduced(path: str | Path, orientation: int, at_most: float) -> tuple[np.ndarray, int]:
    """A picture shrunk up to `at_most` times where that makes decoding cheaper, and by how much it was."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ImageError(path, f"the image cannot be read ({error.strerror})") from None
    factor = max(f for f in _REDUCTION_FLAGS if f <= max(at_most, 1)) if data.startswith(_JPEG_START) else 1
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCTION_FLAGS[factor]
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None
    if image is None:
        raise ImageError(path, "the image is corrupt or cut short")
    if orientation in _TURNS:
        transpose, axes = _TURNS[orientation]
        image = cv2.transpose(image) if transpose else image
        for axis in axes:
            image = cv2.flip(image, axis)
    return image, factor
