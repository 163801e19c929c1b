"""Predictions as a labelled data set, for a person to correct in a labelling tool and then to train on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from detector.boxes import sizes
from detector.datasets.formats import WRITABLE, LabelFormat
from detector.datasets.formats.interface import ImageToWrite, Writable
from detector.drawing import as_jpeg
from detector.errors import DetectorError
from detector.images import PixelRange, as_image, read_header
from detector.images.pixels import UPRIGHT
from detector.inference.predictor import Prediction

DATASET_FOLDER = "dataset"
PORTABLE = (".jpg", ".jpeg", ".png")
MAX_STEM = 60  # Characters, of up to four bytes each.


@contextmanager
def labelled_dataset(
    folder: Path, format: LabelFormat, classes: list[str], pixel_range: PixelRange | None = None
) -> Iterator["LabelWriter"]:
    """The folder appears whole or not at all. One that is there may hold someone's corrections, and is not replaced."""
    if folder.exists():
        raise DetectorError(f"{folder} is there already, and may hold corrected labels. Choose another output_dir.")
    with TemporaryDirectory(prefix=".", dir=folder.parent) as unfinished:
        writer = LabelWriter(Path(unfinished, folder.name), WRITABLE[format], pixel_range)
        yield writer
        for name, text in writer.format.write(writer.images, classes):
            (writer.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (writer.folder / name).write_text(text, encoding="utf-8")
        writer.folder.rename(folder)


@dataclass
class LabelWriter:
    folder: Path
    format: Writable
    pixel_range: PixelRange | None = None
    _stems: set[str] = field(default_factory=set)  # In lower case, which is all that some disks see.
    images: list[ImageToWrite] = field(default_factory=list)

    def add(self, stem: str, image: Path | np.ndarray, size: tuple[int, ...], found: Prediction) -> None:
        """`image` is a file or a video's frame, and `size` its width and height."""
        file = self._copy(image, self._free_stem(stem))
        boxes = found.boxes.astype(float).round(2)
        has_area = (sizes(boxes) > 0).all(axis=1)  # Clipping leaves none to a box that lay outside the image.
        self.images.append(ImageToWrite(file, size, found.labels[has_area].tolist(), boxes[has_area]))

    def _free_stem(self, wanted: str) -> str:
        """Tools pair an image with its labels by the stem alone, and part the words of a list at spaces."""
        plain = "".join(char if char.isalnum() or char in "-_." else "_" for char in wanted)[-MAX_STEM:].lstrip(".")
        stem, copies = plain or "_", 1
        while stem.casefold() in self._stems or stem.casefold() == "classes":
            stem = f"{plain}-{(copies := copies + 1)}"
        self._stems.add(stem.casefold())
        return stem

    def _copy(self, image: Path | np.ndarray, stem: str) -> Path:
        """Tools differ on EXIF turns and on the rarer formats, so such an image is saved as the model saw it."""
        folder = self.folder / self.format.image_folder
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(image, Path) and image.suffix.lower() in PORTABLE and read_header(image).orientation == UPRIGHT:
            return shutil.copyfile(image, folder / f"{stem}{image.suffix.lower()}")
        (folder / f"{stem}.jpg").write_bytes(as_jpeg(as_image(image, self.pixel_range), quality=95))
        return folder / f"{stem}.jpg"
