"""The files in a user's folder."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from detector.images import IMAGE_SUFFIXES, UNREADABLE_SUFFIXES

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
_ANY_IMAGE_SUFFIX = frozenset((*IMAGE_SUFFIXES, *UNREADABLE_SUFFIXES))
OUTPUT_MARKER = ".detector"  # Marks the folders that we have written into.
_CONTENT = "images?|imgs?|labels?|annotations?|data|set"
_SPLIT_FOLDER = re.compile(rf"(?:(?:obj|{_CONTENT})[-_ ])?({'|'.join(SPLIT_WORDS)})(?:[-_ ]?(?:\d+|{_CONTENT}))?")
_SYSTEM_FOLDERS = {"@eadir", "#recycle", "@recycle", "$recycle.bin", "#snapshot", "@recently-snapshot"}
_DEVKIT_OTHER_TASKS = {"SegmentationClass", "SegmentationObject", "Segmentation", "Layout", "Action"}


class Folder:
    """Paths here are text, relative to the root and with forward slashes: a large set has a million of them."""

    def __init__(self, root: Path, scan: bool = True, complete: bool = False) -> None:
        """Hidden folders and our own output folders are passed over, unless the listing is to be `complete`."""
        self.root, self._complete = root, complete
        self.images: list[str] = []  # Of the types that can be read.
        self.files: dict[str, list[str]] = defaultdict(list)  # The others, by suffix in lower case.
        self.set_aside: dict[str, str] = {}  # Files that are no part of the data, each with the reason.
        self.folders: list[str] = []  # The user's own, even if they are empty.
        self.outputs: set[str] = set()  # Folders that may hold our drawings beside the user's files.
        if scan:
            self._walk(str(root), "", frozenset(), reason="", in_output=False)

    def path(self, file: str) -> str:
        return f"{self.root}/{file}" if file else str(self.root)

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.root}/")

    def every_image(self) -> list[str]:
        """The images of all types, whether they can be read or not."""
        return self.images + [file for suffix in UNREADABLE_SUFFIXES for file in self.files.get(suffix, [])]

    def _walk(self, path: str, prefix: str, ancestors: frozenset[str], reason: str, in_output: bool) -> None:
        """Follows symbolic links, except back up the tree. With a `reason`, everything is set aside."""
        if (real := os.path.realpath(path)) in ancestors:
            return
        with os.scandir(path) as listing:
            entries = {entry.name: entry for entry in listing}
        if in_output := in_output or (bool(prefix) and OUTPUT_MARKER in entries):
            if not self._complete:
                return
            self.outputs.add(prefix[:-1])
        elif not reason:
            self.folders.append(prefix[:-1])
        in_devkit = prefix.endswith("ImageSets/") or "ImageSets" in entries
        for name in sorted(entries.keys() - {".git", OUTPUT_MARKER}):
            entry, file = entries[name], prefix + name
            own_reason = reason or ("it is hidden" if name.startswith((".", "__MACOSX")) else "")
            if entry.is_dir():
                if in_devkit and name in _DEVKIT_OTHER_TASKS:
                    own_reason = "it is for another task than detection"
                elif self._complete and name.lower() in _SYSTEM_FOLDERS:
                    own_reason = "it is among a disk's thumbnails or deleted files"
                if self._complete and not os.access(entry.path, os.R_OK | os.X_OK):
                    self.set_aside[f"{file}/"] = "the folder cannot be opened"
                elif self._complete or not own_reason:
                    self._walk(entry.path, f"{file}/", ancestors | {real}, own_reason, in_output)
            elif own_reason:
                self.set_aside[file] = own_reason
            elif (suffix := suffix_of(name)) in IMAGE_SUFFIXES:
                self.images.append(file)
            else:
                self.files[suffix].append(file)


def is_image(file: str) -> bool:
    """Going by its name. macOS keeps its notes on `a.jpg` in `._a.jpg`."""
    return suffix_of(file) in _ANY_IMAGE_SUFFIX and not stem_of(file).startswith("._")


@cache
def split_of(folder: str) -> str | None:
    """The split that a folder's path names, as in `valid/images`, `train2017` or `obj_train_data`."""
    matches = (_SPLIT_FOLDER.fullmatch(part) for part in folder.lower().split("/"))
    return next((SPLIT_WORDS[match[1]] for match in matches if match), None)


def split_in_name(name: str) -> str | None:
    """The split that any word of a name stands for, as in `instances_val2017`."""
    return next((SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_WORDS), None)


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def stem_of(file: str) -> str:
    name = file.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def suffix_of(file: str) -> str:
    _, dot, ending = file.rpartition("/")[2].rpartition(".")
    return (dot + ending).lower() if dot else ""
