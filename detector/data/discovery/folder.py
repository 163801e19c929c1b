"""The files in a user's folder, and which picture each label belongs to."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from detector.data.labels import LabelError
from detector.images import IMAGE_SUFFIXES

SPLIT_WORDS = {
    "trainval": "trainval",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_CONTENT = "images?|imgs?|labels?|annotations?|data|set"
_SPLIT_FOLDER = re.compile(rf"(?:(?:obj|{_CONTENT})[-_ ])?({'|'.join(SPLIT_WORDS)})(?:[-_ ]?(?:\d+|{_CONTENT}))?")
_DEVKIT_OTHER_TASKS = {"SegmentationClass", "SegmentationObject", "Segmentation", "Layout", "Action"}
OUTPUT_MARKER = ".detector"  # Marks our own output folders, whose pictures are no part of any data set.


class Folder:
    """Paths here are text, relative to the root and with forward slashes: a large set has a million of them."""

    def __init__(self, root: Path, scan: bool = True) -> None:
        self.root = root
        self.files: dict[str, list[str]] = defaultdict(list)  # By suffix, in lower case.
        self.pictures: list[str] = []
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in _walk(str(root), "", frozenset()) if scan else ():
            suffix = suffix_of(file)
            if suffix in IMAGE_SUFFIXES:
                self.pictures.append(file)
                self._by_stem[_key(stem_of(file))].append(file)
            else:
                self.files[suffix].append(file)

    def path(self, file: str) -> str:
        return f"{self.root}/{file}"

    def candidates(self, name: str) -> list[str]:
        """The pictures that a name could mean, with its extension or without. Any folders in it are ignored."""
        name = _key(name.rpartition("/")[2])
        if suffix_of(name) not in IMAGE_SUFFIXES:
            return self._by_stem.get(name, [])
        alike = self._by_stem.get(stem_of(name), [])
        return [file for file in alike if suffix_of(file) == suffix_of(name)] or self._by_stem.get(name) or alike

    def picture_for(self, label_file: str) -> str | None:
        """The picture with the label's name. One that stands in another split is not it."""
        split = split_of(folder_of(label_file))
        candidates = self.candidates(stem_of(label_file))
        fitting = [file for file in candidates if not split or split_of(folder_of(file)) in (split, None)]
        return nearest(fitting, folder_of(label_file))


def nearest(files: list[str], folder: str, split: str | None = None) -> str | None:
    """Of files with one name, the one whose path has most in common with `folder`."""
    if len(files) < 2:
        return files[0] if files else None
    ranked = sorted(files, key=lambda file: _kinship(folder_of(file), folder, split), reverse=True)
    if _kinship(folder_of(ranked[0]), folder, split) == _kinship(folder_of(ranked[1]), folder, split):
        raise LabelError(f"it could belong to {ranked[0]} or to {ranked[1]}; rename or remove one")
    return ranked[0]


@cache
def _kinship(folder: str, other: str, split: str | None) -> tuple[bool, int, int]:
    own, theirs = Counter(folder.split("/")), Counter(other.split("/"))
    return split is not None and split_of(folder) == split, (own & theirs).total(), -(own - theirs).total()


@cache
def split_of(folder: str) -> str | None:
    """The split that a folder's path names, as in `valid/images`, `train2017` or `obj_train_data`."""
    matches = (_SPLIT_FOLDER.fullmatch(part) for part in folder.lower().split("/"))
    return next((SPLIT_WORDS[match[1]] for match in matches if match), None)


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def stem_of(file: str) -> str:
    name = file.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def suffix_of(file: str) -> str:
    _, dot, ending = file.rpartition("/")[2].rpartition(".")
    return (dot + ending).lower() if dot else ""


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS spells accents differently in file names.


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Follows symbolic links, except back up the tree."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if prefix and any(entry.name == OUTPUT_MARKER for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if not entry.is_dir():
            yield prefix + entry.name
        elif entry.name not in _DEVKIT_OTHER_TASKS or not _in_devkit(prefix, entries):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})


def _in_devkit(prefix: str, siblings: list[os.DirEntry[str]]) -> bool:
    return prefix.endswith("ImageSets/") or any(entry.name == "ImageSets" for entry in siblings)
