"""Predicting on files: finding them, and writing annotated copies and detections.json."""

import glob
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detector.datasets.discovery.folder import Folder
from detector.drawing import save_image
from detector.errors import DetectorError
from detector.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES, ImageError, read_image
from detector.inference.labels import LabelWriter
from detector.inference.predictor import Prediction, Predictor, Prepared
from detector.runtime.console import progress
from detector.runtime.files import MAX_NAME_BYTES, atomic_write
from detector.runtime.parallel import map_ahead

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv")
DEFAULT_FPS = 25
DETECTIONS_FILE = "detections.json"
NAMES_SHOWN = 10
MAX_HELD_BYTES = 12 << 20  # A larger image is read again for drawing, so that no batch of them is in memory.
Record = dict[str, Any]


class Source(NamedTuple):
    path: Path
    name: str  # Relative to what the sources have in common.

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class _Picture(NamedTuple):
    source: Source
    prepared: Prepared
    original: np.ndarray | Path  # What to draw on.


def find_sources(source: str) -> list[Source]:
    """Returns a file, or the images and videos in a folder or a glob. Files of other types are named in warnings."""
    path = Path(source).expanduser()
    if path.is_file():
        return [Source(path, path.name)]
    if path.is_dir():
        folder = Folder(path)
        files = folder.images + [file for same_type in folder.files.values() for file in same_type]
    else:
        fixed = next((number for number, part in enumerate(path.parts) if glob.escape(part) != part), None)
        if fixed is None:
            raise DetectorError(f"There is no file or folder {source}.")
        path, pattern = Path(*path.parts[:fixed]), str(Path(*path.parts[fixed:]))
        matches = glob.glob(pattern, root_dir=path, recursive=True)  # noqa: PTH207 (pathlib's matches hidden files)
        files = sorted({name for name in matches if not (path / name).is_dir()})
    names = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)]
    _name_passed_over(sorted({*files} - {*names}))
    if not names:
        raise DetectorError(f"{source} holds no images or videos.")
    return [Source(path / name, name) for name in names]


def _name_passed_over(files: list[str]) -> None:
    if unreadable := [file for file in files if file.lower().endswith(UNREADABLE_SUFFIXES)]:
        log.warning("Passed over %s: convert such images to JPEG or PNG.", ", ".join(unreadable))
    if others := sorted({*files} - {*unreadable}):
        more = f" and {len(others) - NAMES_SHOWN:,} more" if len(others) > NAMES_SHOWN else ""
        log.warning("Passed over %s%s: not a known type of image or video.", ", ".join(others[:NAMES_SHOWN]), more)


class MediaRun:
    """One pass over some files. A file that cannot be read is named and passed over."""

    def __init__(self, predictor: Predictor, folder: Path, draw: bool, labels: LabelWriter | None) -> None:
        self.predictor, self.folder, self.draw, self.labels = predictor, folder, draw, labels
        self.failures = self.frames = self.objects = 0

    def run(self, sources: list[Source]) -> None:
        """An earlier detections.json is replaced only by a complete one, with at least one image or frame."""
        self._copies = {source: self.folder / "annotated" / name for source, name in _copy_names(sources) if self.draw}
        originals = {_identity(source.path) for source in sources if source.path.exists()}
        for path in (self.folder / DETECTIONS_FILE, *self._copies.values()):
            if path.exists() and _identity(path) in originals:
                raise DetectorError(f"{path} is a source, and would be overwritten. Choose another output_dir.")
        with atomic_write(self.folder / DETECTIONS_FILE) as file:
            file.write(b"[")
            for number, record in enumerate(self._records(sources)):
                file.write(b",\n" if number else b"\n")
                file.write(json.dumps(record).encode())
            if not self.frames:
                raise DetectorError(f"Neither {sources[0].path} nor any other source could be read.")
            file.write(b"\n]\n")

    def _records(self, sources: list[Source]) -> Iterator[Record]:
        images = [source for source in sources if not source.is_video]
        with progress("Predicting", len(images)) as advance:
            readable = filter(None, map_ahead(self._read, images))
            for picture, found in map_ahead(self._save, self._predict(readable)):
                advance(1)
                yield self._record(picture, found)
        self.failures = len(images) - self.frames
        for source in sources:
            if source.is_video:
                yield from self._video_records(source)

    def _read(self, source: Source) -> _Picture | None:
        try:
            image = read_image(source.path)
        except ImageError as error:
            log.warning("Passed over %s.", error)
            return None
        is_held = self.draw and image.nbytes <= MAX_HELD_BYTES
        return _Picture(source, self.predictor.prepare(image), image if is_held else source.path)

    def _predict(self, pictures: Iterable[_Picture]) -> Iterator[tuple[_Picture, Prediction]]:
        for batch in batched(pictures, self.predictor.batch_size):
            yield from zip(batch, self.predictor.predict_batch([picture.prepared for picture in batch]), strict=True)

    def _save(self, entry: tuple[_Picture, Prediction]) -> tuple[_Picture, Prediction]:
        picture, found = entry
        if self.draw:
            save_image(found.draw(picture.original), _with_folder(self._copies[picture.source]))
        return entry

    def _video_records(self, source: Source) -> Iterator[Record]:
        capture, writer, count = cv2.VideoCapture(_for_opencv(source.path), cv2.CAP_FFMPEG), None, 0
        stated = int(max(capture.get(cv2.CAP_PROP_FRAME_COUNT), 0))
        with ExitStack() as stack, progress(source.name, stated or None) as advance:
            stack.callback(capture.release)
            frames = map_ahead(lambda frame: _Picture(source, self.predictor.prepare(frame), frame), _frames(capture))
            for count, (picture, found) in enumerate(self._predict(frames), start=1):
                if self.draw:
                    drawn = found.draw(picture.original)
                    if not writer:
                        writer = _video_writer(self._copies[source], capture.get(cv2.CAP_PROP_FPS), drawn)
                        stack.callback(writer.release)
                    writer.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))
                advance(1)
                yield self._record(picture, found, frame=count - 1)
        if not count:
            self.failures += 1
            log.warning("Passed over %s: the video is corrupt, or its codec is not supported.", source.path)
        elif count < 0.95 * stated - 1:  # Some containers only estimate their length.
            log.warning("%s states %d frames, but only %d could be read.", source.path, stated, count)

    def _record(self, picture: _Picture, found: Prediction, **more: int) -> Record:
        self.frames += 1
        self.objects += len(found.names)
        if self.labels:
            stem = "-".join([str(Path(picture.source.name).with_suffix("")), *(f"{n:06d}" for n in more.values())])
            image = picture.original if picture.source.is_video else picture.source.path
            self.labels.add(stem, image, picture.prepared.image_size, found)
        rows = zip(found.names, found.scores.tolist(), found.boxes.round(3).tolist(), strict=True)
        detections = [{"class": name, "score": round(score, 6), "box": box} for name, score, box in rows]
        width, height = picture.prepared.image_size
        return {"file": str(picture.source.path), **more, "width": width, "height": height, "detections": detections}


def _copy_names(sources: list[Source]) -> Iterator[tuple[Source, str]]:
    """Yields a different name for each source's annotated copy: a.png becomes a.png.jpg, apart from a.jpg's."""
    taken = {source.name for source in sources}
    for number, source in enumerate(sources):
        name, suffix = source.name, ".mp4" if source.is_video else ".jpg"
        while not name.lower().endswith(suffix) or (name != source.name and name in taken):
            name += suffix
        if len(os.fsencode(Path(name).name)) > MAX_NAME_BYTES:
            name = str(Path(name).with_name(f"{Path(name).name[:50]}~{number}{suffix}"))
        taken.add(name)
        yield source, name


def _identity(path: Path) -> tuple[int, int]:
    """Returns what is the same for every name of a file, links included."""
    return path.stat().st_dev, path.stat().st_ino


def _video_writer(path: Path, fps: float, frame: np.ndarray) -> cv2.VideoWriter:
    codec, size = cv2.VideoWriter.fourcc(*"mp4v"), frame.shape[1::-1]
    writer = cv2.VideoWriter(_for_opencv(_with_folder(path)), codec, fps if fps > 0 else DEFAULT_FPS, size)
    if not writer.isOpened():
        raise DetectorError(f"Cannot write the video {path}. draw=false writes detections.json alone.")
    return writer


def _with_folder(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _for_opencv(path: Path) -> Any:
    return os.fsencode(path.absolute())  # OpenCV crashes on text that stands for bytes that are not UTF-8.


def _frames(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (result := capture.read())[0]:
        yield cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB)
