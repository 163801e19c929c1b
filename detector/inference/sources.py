"""Finding the images and videos that a path, a folder, a glob or a URL stands for."""

import glob
import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from detector.datasets.discovery.folder import OUTPUT_MARKER, Folder
from detector.errors import DetectorError
from detector.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES
from detector.inference.live import Feed, feed_of
from detector.inference.video import is_video
from detector.runtime.makers import read_makers

log = logging.getLogger(__name__)

NAMES_SHOWN = 10


class Source(NamedTuple):
    path: Path
    name: str  # Relative to what the sources have in common.
    is_video: bool
    feed: Feed | None = None  # Then `path` and `name` only serve to name its outputs.
    frames: frozenset[int | None] | None = None  # Of a video, the only ones to use.

    @property
    def place(self) -> Path | Feed:
        return self.feed or self.path


def find_sources(source: str) -> list[Source]:
    """Returns a file, a feed, or the images and videos in a folder or a glob. Other files are named in warnings.

    What our verbs wrote is left out, unless `source` names it.
    """
    if feed := feed_of(source):
        return [Source(Path(feed.stem), feed.stem, is_video=True, feed=feed)]
    path = Path(source).expanduser()
    if path.is_file():
        return [Source(path, path.name, is_video(path))]
    if path.is_dir():
        root, pattern, folder = path, Path(), Folder(path)
        files = folder.images + sorted(file for same_type in folder.files.values() for file in same_type)
    else:
        fixed = next((number for number, part in enumerate(path.parts) if glob.escape(part) != part), None)
        if fixed is None:
            raise DetectorError(f"There is no file or folder {source}.")
        root, pattern = Path(*path.parts[:fixed]), Path(*path.parts[fixed:])
        matches = glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207 (pathlib's matches hidden files)
        files = sorted({name for name in matches if not (root / name).is_dir()})

    found = [Source(root / name, name, is_video(root / name)) for name in files]
    media = [file for file in found if file.is_video or file.name.lower().endswith(IMAGE_SUFFIXES)]
    outputs = dict(_our_outputs(root, pattern, files))
    _name_passed_over(sorted(file.name for file in {*found} - {*media} if file.name not in outputs))
    sources = [file for file in media if file.name not in outputs]
    if not sources and (root / OUTPUT_MARKER).exists():
        sources = media  # The user named a folder of ours that holds nothing else.
    if places := sorted({outputs[file.name] for file in {*media} - {*sources}}):
        log.info("Left out what `detector` wrote: %s.", _some(places))
    if not sources:
        but_ours = f" but what `detector` wrote. To use that, name it: {_some(places)}" if places else ""
        raise DetectorError(f"{source} holds no images or videos{but_ours}.")
    return sources


def _our_outputs(root: Path, pattern: Path, files: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each file that is or lies in an output that neither `root` nor `pattern` names, with that output."""
    real_root, makers_in, resolved = root.resolve(), cache(read_makers), cache(Path.resolve)

    @cache
    def is_wholly_ours(folder: Path) -> bool:
        return (folder / OUTPUT_MARKER).exists() and not real_root.is_relative_to(folder)

    @cache
    def output_around(path: Path) -> Path | None:
        if real_root.is_relative_to(path) or path == path.parent:
            return None
        if path.name in makers_in(path.parent) or is_wholly_ours(path.parent):
            return None if path.name in pattern.parts else path
        return output_around(path.parent)

    for name in files:
        path = root / name
        if output := output_around(resolved(path.parent) / path.name):
            yield name, str(root / output.relative_to(real_root) if output.is_relative_to(real_root) else output)


def _name_passed_over(files: list[str]) -> None:
    if unreadable := [file for file in files if file.lower().endswith(UNREADABLE_SUFFIXES)]:
        log.warning("Passed over %s: convert such images to JPEG or PNG.", ", ".join(unreadable))
    if others := sorted({*files} - {*unreadable}):
        log.warning("Passed over %s: not a known type of image or video.", _some(others))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
