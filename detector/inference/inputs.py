"""What a predictor is given in Python, as a sequence of images."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detector.errors import DetectorError
from detector.images import ImageError, ImageSource
from detector.inference.sources import find_sources
from detector.inference.video import VideoError, VideoReader, is_video

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    file: Path | None = None
    frame: int | None = None


class Input(NamedTuple):
    image: ImageSource
    origin: Origin = Origin()
    is_one_of_many: bool = False  # Found in a folder or by a glob, among others.

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A bad file is an error if the caller named it. One of many is named and passed over, as `predict` does."""
        try:
            yield
        except (ImageError, VideoError) as error:
            if not self.is_one_of_many:
                raise
            log.warning("Passed over %s.", error)


def single_image(source: Any) -> Input:
    if not isinstance(source, str | os.PathLike):
        return Input(source)
    path = Path(source).expanduser()
    if is_video(path) or path.is_dir() or (not path.exists() and glob.escape(path.name) != path.name):
        kind = "a folder" if path.is_dir() else "a video" if is_video(path) else "a pattern or a missing file"
        raise DetectorError(
            f"{source} is {kind}, and not one image. For a result for each image or frame, write "
            f"`for found in predictor.stream({os.fspath(source)!r})`."
        )
    return Input(path, Origin(path))


def inputs_of(source: Any) -> Iterator[Input]:
    if isinstance(source, str | os.PathLike):
        files = find_sources(os.fspath(source))
        for file in files:
            yield from _in_file(file.path, is_one_of_many=len(files) > 1)
    elif _is_one_image(source):
        yield Input(source)
    else:
        for item in source:
            is_path = isinstance(item, str | os.PathLike)
            yield from _in_file(Path(item).expanduser(), is_one_of_many=False) if is_path else [Input(item)]


def _in_file(path: Path, is_one_of_many: bool) -> Iterator[Input]:
    file = Input(path, Origin(path), is_one_of_many)
    if is_video(path):
        with file.reading():
            for frame in VideoReader(path):
                yield Input(frame.pixels, Origin(path, frame.number))
    else:
        yield file


def _is_one_image(source: Any) -> bool:
    if isinstance(source, np.ndarray):  # It may also be a stack of images, or an array of paths.
        return source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (1, 3, 4))
    return isinstance(source, bytes | bytearray | memoryview) or not isinstance(source, Iterable)
