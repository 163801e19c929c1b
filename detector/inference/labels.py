"""Predictions as a labelled data set, for a person to correct in a labelling tool and then to train on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import yaml
from lxml import etree
from lxml.builder import E
from PIL import Image

from detector.boxes import centres, sizes
from detector.errors import DetectorError
from detector.images import as_image, read_header
from detector.images.pixels import UPRIGHT
from detector.inference.predictor import Prediction

LabelFormat = Literal["yolo", "voc", "coco"]
DATASET_FOLDER = "dataset"
PORTABLE = (".jpg", ".jpeg", ".png")
MAX_STEM = 60  # Characters, of up to four bytes each.


@contextmanager
def labelled_dataset(folder: Path, format: LabelFormat, classes: list[str]) -> Iterator["LabelWriter"]:
    """The folder appears whole or not at all. One that is there may hold someone's corrections, and is not replaced."""
    if folder.exists():
        raise DetectorError(f"{folder} is there already, and may hold corrected labels. Choose another output_dir.")
    with TemporaryDirectory(prefix=".", dir=folder.parent) as unfinished:
        writer = LabelWriter(Path(unfinished, folder.name), format, classes)
        yield writer
        writer.finish()
        writer.folder.rename(folder)


@dataclass
class LabelWriter:
    folder: Path
    format: LabelFormat
    classes: list[str]
    _stems: dict[str, str] = field(default_factory=dict)  # By their lower case, which is all that some disks see.
    _coco: dict[str, list[Any]] = field(default_factory=lambda: {"images": [], "annotations": []})

    def add(self, stem: str, image: Path | np.ndarray, size: tuple[int, ...], found: Prediction) -> None:
        """`image` is a file or a video's frame, and `size` its width and height."""
        stem = self._free_stem(stem)
        name = self._copy(image, stem)
        boxes = found.boxes.astype(float).round(2)
        has_area = (sizes(boxes) > 0).all(axis=1)  # Clipping leaves none to a box that lay outside the image.
        objects = list(zip(found.labels[has_area].tolist(), boxes[has_area], strict=True))
        if self.format == "yolo":
            rows = ((label, *centres(box) / size, *sizes(box) / size) for label, box in objects)
            self._write(f"labels/{stem}.txt", "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows))
        elif self.format == "voc":
            self._write(f"Annotations/{stem}.xml", self._voc_xml(name, size, objects))
        else:
            self._add_to_coco(name, size, objects)

    def finish(self) -> None:
        names = "".join(f"{' '.join(name.splitlines())}\n" for name in self.classes)
        if self.format == "yolo":
            self._write("labels/classes.txt", names)
            content = {"train": "images", "names": dict(enumerate(self.classes))}
            self._write("data.yaml", yaml.safe_dump(content, allow_unicode=True, sort_keys=False))
        elif self.format == "voc":
            self._write("ImageSets/Main/train.txt", "".join(f"{stem}\n" for stem in self._stems.values()))
        else:
            categories = [{"id": number, "name": name} for number, name in enumerate(self.classes, start=1)]
            self._write("annotations/instances_default.json", json.dumps(self._coco | {"categories": categories}))

    def _free_stem(self, wanted: str) -> str:
        """Tools pair an image with its labels by the stem alone, and part the words of a list at spaces."""
        plain = "".join(char if char.isalnum() or char in "-_." else "_" for char in wanted)[-MAX_STEM:].lstrip(".")
        stem, copies = plain or "_", 1
        while stem.casefold() in self._stems or stem.casefold() == "classes":
            stem = f"{plain}-{(copies := copies + 1)}"
        self._stems[stem.casefold()] = stem
        return stem

    def _copy(self, image: Path | np.ndarray, stem: str) -> str:
        """Tools differ on EXIF turns and on the rarer formats, so such an image is saved as the model saw it."""
        folder = self.folder / ("JPEGImages" if self.format == "voc" else "images")
        folder.mkdir(parents=True, exist_ok=True)
        if isinstance(image, Path) and image.suffix.lower() in PORTABLE and read_header(image).orientation == UPRIGHT:
            return shutil.copyfile(image, folder / f"{stem}{image.suffix.lower()}").name
        Image.fromarray(as_image(image)).save(folder / f"{stem}.jpg", quality=95)
        return f"{stem}.jpg"

    def _voc_xml(self, name: str, size: tuple[int, ...], objects: list[tuple[int, np.ndarray]]) -> str:
        root = E.annotation(E.filename(name), E.size(E.width(str(size[0])), E.height(str(size[1])), E.depth("3")))
        for label, (left, top, right, bottom) in objects:
            # VOC's corners count from 1 and include the last pixel.
            corners = {"xmin": left + 1, "ymin": top + 1, "xmax": max(right, left + 1), "ymax": max(bottom, top + 1)}
            box = E.bndbox(*(E(key, f"{value:.2f}") for key, value in corners.items()))
            root.append(E.object(E.name(self.classes[label]), E.truncated("0"), E.difficult("0"), box))
        return etree.tostring(root, encoding="unicode", pretty_print=True)

    def _add_to_coco(self, name: str, size: tuple[int, ...], objects: list[tuple[int, np.ndarray]]) -> None:
        images, annotations = self._coco["images"], self._coco["annotations"]
        images.append({"id": len(images) + 1, "file_name": name, "width": size[0], "height": size[1]})
        for label, box in objects:
            shape = {"bbox": np.r_[box[:2], sizes(box)].round(2).tolist(), "area": round(sizes(box).prod(), 2)}
            ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": label + 1}
            annotations.append(ids | shape | {"iscrowd": 0})

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")
