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
from detector.inference.live import Feed, feed_of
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
    if isinstance(source, str) and (feed := feed_of(source)):
        raise DetectorError(f"{feed} is read as a video, and not as one image. Pass it to `predictor.stream`.")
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


def inputs_of(source: Any, stride: int = 1) -> Iterator[Input]:
    """`stride` applies to each video, and not to images."""
    if feed := feed_of(source):
        yield from _frames(feed, stride)
    elif isinstance(source, str | os.PathLike):
        files = find_sources(os.fspath(source))
        for file in files:
            yield from inputs_in_file(file.path, stride, is_one_of_many=len(files) > 1)
    elif _is_one_image(source):
        yield Input(source)
    else:
        for item in source:
            if not isinstance(item, str | os.PathLike):
                yield Input(item)
            elif feed := feed_of(item):
                yield from _frames(feed, stride)
            else:
                yield from inputs_in_file(Path(item).expanduser(), stride, is_one_of_many=False)


def _frames(video: Path | Feed, stride: int) -> Iterator[Input]:
    for frame in VideoReader(video, stride):
        yield Input(frame.pixels, Origin(video if isinstance(video, Path) else None, frame.number))


def inputs_in_file(path: Path, stride: int, is_one_of_many: bool) -> Iterator[Input]:
    file = Input(path, Origin(path), is_one_of_many)
    if is_video(path):
        with file.reading():
            yield from _frames(path, stride)
    else:
        yield file


def _is_one_image(source: Any) -> bool:
    if isinstance(source, np.ndarray):  # It may also be a stack of images, or an array of paths.
        return source.ndim == 2 or (source.ndim == 3 and source.shape[2] in (1, 3, 4))
    return isinstance(source, bytes | bytearray | memoryview) or not isinstance(source, Iterable)
