"""Which image a name stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import PurePosixPath
from urllib.parse import unquote

from detector.datasets.discovery.folder import (
    ANY_IMAGE_SUFFIX,
    SPLIT_WORDS,
    Folder,
    folder_of,
    split_of,
    stem_of,
    suffix_of,
)
from detector.datasets.labels import LabelError
from detector.images import IMAGE_SUFFIXES

# Words in a folder's name that say what kind of file it holds, and not which part of the data.
_KIND_WORD = re.compile(
    "(jpeg|png)?images?|(img|pic|picture|photo|frame|jpe?g|png|label|annotation|annot|ann|xml|txt|json)s?"
    "|labeltxt|gt|obj|data|set|yolo|voc"
)
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
LENIENCIES = (False, True)  # The values of `lenient`, in the order that they are tried.
_FEW = 8  # Up to this many images of one name are compared one by one.


class ImageFinder:
    """Exact names come first. Then names may differ in case, outer spaces and percent-escapes."""

    def __init__(self, folder: Folder, images: Iterable[str] | None = None) -> None:
        """It looks among `images`, which are by default all those in the folder."""
        self.folder = folder
        self.images = folder.every_image() if images is None else list(images)
        self._tables: dict[bool, dict[str, list[str]]] = {}
        self._by_place: dict[tuple[str, bool], dict[str, set[str]]] = {}

    def has_namesake(self, file: str) -> bool:
        """Whether any image has the name of this label file."""
        stem = stem_of(file)
        stems = (stem, stem_of(stem)) if suffix_of(stem) in ANY_IMAGE_SUFFIX else (stem,)  # As in a.jpg.txt.
        return any(name_key(stem, lenient) in self._table(lenient) for lenient in LENIENCIES for stem in stems)

    def locate(self, name: str, near: str, split: str | None = None) -> str | None:
        """The image that a file in the folder `near` calls `name`, with its extension or without."""
        stated, _, base = name.rpartition("/")
        for lenient in LENIENCIES:
            found = []
            if stated:
                found = _ending_in(stated.lstrip("./"), self.namesakes(base, place_of(stated), lenient), lenient)
            if not found:
                found = self.namesakes(base, (*place_of(f"{near}/{stated}"), split or ""), lenient)
                found = [image for image in found if not self._is_elsewhere(folder_of(image), stated, near)]
            if len(found := self.nearest(found, f"{near}/{stated}".strip("/"), split)) > 1:
                raise LabelError(ambiguity(found))
            if found:
                return found[0]
        return None

    def by_ending(self, file: str, same_suffix: bool) -> str | None:
        """The image with a file's stem whose path ends most like the file's, wherever either of them was made."""
        *folders, name = PurePosixPath(file).parts or ("",)
        images = self._table(lenient=False).get(name_key(stem_of(name), lenient=False), [])
        images = [image for image in images if not same_suffix or image.endswith(PurePosixPath(name).suffix)]
        for depth in range(1, len(folders) + 1):
            images = _ending_in("/".join(folders[-depth:]), images, lenient=False) or images
        if len(images) > 1:
            raise LabelError(f"'{file}' could be any of {len(images)} images of that name")
        return images[0] if images else None

    def namesakes(self, name: str, place: Iterable[str], lenient: bool) -> list[str]:
        """The images that a name could mean. Of many, only those whose folders share most with `place`."""
        suffix = suffix_of(name)
        if suffix not in ANY_IMAGE_SUFFIX:
            return self._with_stem(name, place, lenient)
        alike = self._with_stem(stem_of(name), place, lenient)
        return [file for file in alike if suffix_of(file) == suffix] or self._with_stem(name, place, lenient) or alike

    def nearest(self, images: list[str], folder: str, split: str | None = None) -> list[str]:
        """The images whose paths have most in common with `folder`. There are several only if they tie."""
        if len(images) < 2:
            return images

        def rank(image: str) -> tuple[int, ...]:
            there = folder_of(image)
            own, theirs = Counter(there.split("/")), Counter(folder.split("/"))
            return (
                suffix_of(image) in IMAGE_SUFFIXES,
                split is not None and split_of(there) == split,
                there == folder,
                place_of(there) == place_of(folder),
                there not in self.folder.outputs,
                (own & theirs).total(),  # Then the most folder names in common, and the fewest besides.
                -len({*place_of(there)} - {*place_of(folder)}),
                -(own - theirs).total(),
                suffix_of(image) in _COMMON_SUFFIXES,  # Beside a.jpg, a.gif is a mask or a preview.
            )

        ranks = [*map(rank, images)]
        best = max(ranks)
        return [image for image, own in zip(images, ranks, strict=True) if own == best]

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        """Every image of the data set, whether this finder looks among them all or not."""
        folders = defaultdict(list)
        for image in self.folder.every_image():
            folders[folder_of(image)].append(image)
        return dict(folders)

    @cached_property
    def _known_places(self) -> set[str]:
        return {part for folder in self.by_folder for part in place_of(folder)}

    def _is_elsewhere(self, there: str, stated: str, near: str) -> bool:
        """Stated folders are often another machine's. But if this set has the folder, the image must be in it."""
        if stated:
            parent = place_of(stated)[-1:]
            is_absolute = stated.startswith("/") or ":" in stated
            return not is_absolute and any(p in self._known_places and p not in place_of(there) for p in parent)
        return there != near and near in self.by_folder and in_other_splits(near, there)

    def _table(self, lenient: bool) -> dict[str, list[str]]:
        if lenient not in self._tables:
            table = self._tables[lenient] = defaultdict(list)
            for image in self.images:
                table[name_key(stem_of(image), lenient)].append(image)
        return self._tables[lenient]

    def _with_stem(self, stem: str, place: Iterable[str], lenient: bool) -> list[str]:
        key = name_key(stem, lenient)
        images = self._table(lenient).get(key, [])
        if len(images) <= _FEW:
            return images
        # Thousands of folders may each hold an image.jpg, so they are looked up by folder as well.
        if (key, lenient) not in self._by_place:
            self._by_place[key, lenient] = defaultdict(set)
            for image in images:
                for part in place_of(folder_of(image)):
                    self._by_place[key, lenient][part].add(image)
        by_place = self._by_place[key, lenient]
        kept: set[str] = set()
        for holders in sorted((by_place[part] for part in place if part in by_place), key=len):
            kept = kept & holders or kept or holders
        return sorted(kept) if kept else images


def _ending_in(folders: str, images: list[str], lenient: bool) -> list[str]:
    tail = name_key(f"/{folders}", lenient)
    return [image for image in images if name_key(f"/{folder_of(image)}", lenient).endswith(tail)]


def in_other_splits(here: str, there: str) -> bool:
    return len({split_of(here), split_of(there)} - {None}) > 1


@cache
def place_of(folder: str) -> tuple[str, ...]:
    """The part of the data that a folder holds: `valid/images/day` and `labels/val/day` both give ("val", "day")."""
    parts = (
        " ".join(SPLIT_WORDS.get(word, word) for word in _words(part) if not _KIND_WORD.fullmatch(word))
        for part in folder.split("/")
    )
    return tuple(filter(None, parts))


def names_a_kind(folder: str) -> bool:
    return any(map(_KIND_WORD.fullmatch, _words(folder)))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name_key(name, lenient=True))


def name_key(name: str, lenient: bool) -> str:
    """Equal for names that count as the same. macOS spells accents differently in file names."""
    return unicodedata.normalize("NFC", unquote(name).strip().casefold() if lenient else name)


def ambiguity(images: list[str]) -> str:
    return f"two images fit its name: it could belong to {images[0]} or to {images[1]}; rename or remove one"
