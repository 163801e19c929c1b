"""Recognising label files by what they hold."""

import re
from collections import defaultdict

from detector.datasets.discovery.folder import SPLIT_WORDS, Folder, folder_of, stem_of, suffix_of
from detector.datasets.discovery.matching import ImageFinder
from detector.datasets.formats import FORMATS, UNSUPPORTED
from detector.datasets.formats.interface import START_BYTES, FilePerImage, Readable
from detector.errors import DetectorError
from detector.text import counted

CLASS_FILE_STEMS = ("classes", "labels", "_classes", "names")
_SUFFIXES = sorted({*UNSUPPORTED, *(format.suffix for format in FORMATS.values())})
_FILES_SAMPLED = 100  # Of a folder of one file for each image.


class LabelFiles:
    """A folder's label files, sorted by format."""

    def __init__(self, finder: ImageFinder) -> None:
        self.folder = folder = finder.folder
        self.certain: dict[str, list[str]] = defaultdict(list)  # Their content shows the format.
        self.likely: dict[str, list[str]] = defaultdict(list)  # Only their names do, as with empty or broken files.
        self.stray: dict[str, list[str]] = defaultdict(list)  # They hold rows of numbers, but no image has their name.
        per_image = {format.suffix: name for name, format in FORMATS.items() if isinstance(format, FilePerImage)}
        groups = defaultdict(list)
        for suffix in _SUFFIXES:
            for file in folder.files[suffix]:
                if suffix == ".txt" and "ImageSets/" in file:
                    continue
                if suffix in per_image and finder.has_namesake(file) and not self._is_list(file):
                    groups[folder_of(file), suffix].append(file)
                else:
                    self._add_lone_file(file)
        for (_, suffix), files in groups.items():
            if name := self._format_of_all(files):
                self.certain[name] += files
            else:
                self.likely[per_image[suffix]] += files

    def of(self, name: str) -> list[str]:
        return sorted(self.certain.get(name, []) + self.likely.get(name, []))

    def numbered(self) -> list[str]:
        """The formats here that a declaration can describe."""
        return [name for name, format in FORMATS.items() if format.numbers_classes and self.of(name)]

    def choose_format(self, declared: str | None) -> Readable:
        """The format to read: the declared one, or else the one that the folder holds."""
        root, readable = self.folder.root, [name for name in FORMATS if name in self.certain]
        foreign = [name for name in self.certain if name not in FORMATS]
        exports = [name for name, format in FORMATS.items() if format.rank == 0]
        advice = f"Export them as {' or '.join(FORMATS[name].title for name in exports)}"
        if foreign and not readable:
            example = self.certain[foreign[0]][0]
            raise DetectorError(f"{root} holds labels as {foreign[0]} ({example}), which cannot be read. {advice}.")
        if declared and (self.of(declared) or not readable):
            return FORMATS[declared]
        found = [name for name in readable if FORMATS[name].rank == min(FORMATS[other].rank for other in readable)]
        found = found or [name for name in exports if name in self.likely] or list(self.stray)
        examples = " and ".join(f"{name} ({(self.of(name) or self.stray[name])[0]})" for name in found)
        if declared:
            raise DetectorError(f"{root} holds no labels as {declared}, but as {examples}.")
        if len(found) > 1:
            choices = " or ".join(f"data.format={name}" for name in found)
            both = "To use both, keep each in a folder of its own, and give data.root=[a,b]."
            raise DetectorError(f"{root} holds labels as {examples}. Choose with {choices}. {both}")
        if not found:
            others = [files[0] for files in sorted(self.folder.files.values(), key=len, reverse=True) if files]
            seen = ", ".join([counted(len(self.folder.images), "image"), *others[:3]])
            advice += ", and unpack any archive or give it as data.root=FILE.zip"
            raise DetectorError(f"{root} has no readable labels. {advice}. It holds {seen}.")
        return FORMATS[found[0]]

    def _format_of_all(self, files: list[str]) -> str | None:
        """Reading a large set twice would be slow, so the first file that can be read speaks for its folder."""
        foreign = None
        for file in files[:: len(files) // _FILES_SAMPLED + 1]:
            if (format := format_of(self.folder, file)) in FORMATS:
                return format
            foreign = foreign or format
        return foreign

    def _is_list(self, file: str) -> bool:
        """An image that happens to be called test.jpg or labels.jpg does not make labels of a list."""
        stem = stem_of(file).lower()
        if (stem not in SPLIT_WORDS and stem not in CLASS_FILE_STEMS) or suffix_of(file) != ".txt":
            return False
        return bool(_start_of(self.folder, file).strip()) and not format_of(self.folder, file)

    def _add_lone_file(self, file: str) -> None:
        if name := format_of(self.folder, file):
            (self.stray if name in FORMATS and FORMATS[name].numbers_classes else self.certain)[name].append(file)
            return
        for name, format in FORMATS.items():
            is_candidate = format.usual_stem and format.suffix == suffix_of(file)
            if is_candidate and (stem_of(file) in SPLIT_WORDS or re.fullmatch(format.usual_stem, stem_of(file))):
                self.likely[name].append(file)


def format_of(folder: Folder, file: str) -> str | None:
    """The name of a format in `FORMATS`, or the title of one in `UNSUPPORTED`."""
    if (suffix := suffix_of(file)) not in _SUFFIXES:
        return None
    start = _start_of(folder, file)
    for name, format in FORMATS.items():
        if format.suffix == suffix and format.recognises(start, folder.root / file):
            return name
    signs = UNSUPPORTED.get(suffix, {})
    return next((title for title, sign in signs.items() if re.search(sign, start, re.DOTALL)), None)


def _start_of(folder: Folder, file: str) -> str:
    """The ASCII in a file's first bytes, so that it is recognised in any encoding and its reader can name that."""
    try:
        with (folder.root / file).open("rb") as stream:
            return stream.read(START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""  # If its name makes it a label file, its reader reports the cause.
