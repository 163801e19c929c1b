"""Which image a name, or a label file, stands for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from urllib.parse import unquote

from detector.datasets.discovery.folder import SPLIT_WORDS, Folder, folder_of, is_image, split_of, stem_of, suffix_of
from detector.datasets.labels import LabelError, Problem
from detector.images import IMAGE_SUFFIXES

# Words in a folder's name that say what kind of file it holds, and not which part of the data.
_KIND_WORD = re.compile(
    "(jpeg|png)?images?|(img|pic|picture|photo|frame|jpe?g|png|label|annotation|annot|ann|xml|txt|json)s?"
    "|labeltxt|gt|obj|data|set|yolo|voc"
)
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
_LENIENCIES = (False, True)  # The values of `lenient`, in the order that they are tried.
FolderRule = Callable[[str, str], bool]  # Whether labels in the first folder may belong to images in the second.
_FEW = 8  # Up to this many images of one name are compared one by one.


class ImageFinder:
    """Exact names come first. Then names may differ in case, outer spaces and percent-escapes."""

    def __init__(self, folder: Folder, images: Iterable[str] | None = None) -> None:
        """It looks among `images`, which are by default all those in the folder."""
        self.folder = folder
        self.images = folder.every_image() if images is None else list(images)
        self._tables: dict[bool, dict[str, list[str]]] = {lenient: defaultdict(list) for lenient in _LENIENCIES}
        for image, lenient in product(self.images, _LENIENCIES):
            self._tables[lenient][name_key(stem_of(image), lenient)].append(image)
        # Every image of the data set, whether this finder looks among them all or not.
        self.by_folder: dict[str, list[str]] = {}
        for image in folder.every_image():
            self.by_folder.setdefault(folder_of(image), []).append(image)
        self._known_places = {part for there in self.by_folder for part in place_of(there)}
        self._by_place: dict[tuple[str, bool], dict[str, set[str]]] = {}

    def has_namesake(self, file: str) -> bool:
        """Whether any image has the name of this label file."""
        stem = stem_of(file)
        stems = (stem, stem_of(stem)) if is_image(stem) else (stem,)  # As in a.jpg.txt.
        return any(name_key(stem, lenient) in self._tables[lenient] for lenient in _LENIENCIES for stem in stems)

    def locate(self, name: str, near: str, split: str | None = None) -> str | None:
        """The image that a file in the folder `near` calls `name`, with its extension or without."""
        stated, _, base = name.rpartition("/")
        for lenient in _LENIENCIES:
            found = []
            if stated:
                tail = name_key(f"/{stated.lstrip('./')}", lenient)
                found = self.namesakes(base, place_of(stated), lenient)
                found = [image for image in found if name_key(f"/{folder_of(image)}", lenient).endswith(tail)]
            if not found:
                found = self.namesakes(base, (*place_of(f"{near}/{stated}"), split or ""), lenient)
                found = [image for image in found if not self._is_elsewhere(folder_of(image), stated, near)]
            if len(found := self.nearest(found, f"{near}/{stated}".strip("/"), split)) > 1:
                raise LabelError(_ambiguity(found))
            if found:
                return found[0]
        return None

    def namesakes(self, name: str, place: Iterable[str], lenient: bool) -> list[str]:
        """The images that a name could mean. Of many, only those whose folders share most with `place`."""
        if not is_image(name):
            return self._with_stem(name, place, lenient)
        alike = self._with_stem(stem_of(name), place, lenient)
        same_type = [file for file in alike if suffix_of(file) == suffix_of(name)]
        return same_type or self._with_stem(name, place, lenient) or alike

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

    def _is_elsewhere(self, there: str, stated: str, near: str) -> bool:
        """Stated folders are often another machine's. But if this set has the folder, the image must be in it."""
        if stated:
            parent = place_of(stated)[-1:]
            is_absolute = stated.startswith("/") or ":" in stated
            return not is_absolute and any(p in self._known_places and p not in place_of(there) for p in parent)
        return there != near and near in self.by_folder and _in_other_splits(near, there)

    def _with_stem(self, stem: str, place: Iterable[str], lenient: bool) -> list[str]:
        key = name_key(stem, lenient)
        images = self._tables[lenient].get(key, [])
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


def pair(finder: ImageFinder, label_files: list[str], problems: list[Problem]) -> dict[str, str]:
    """Each label file's image, or a path beside it if it has none. One that cannot be placed for certain is an error.

    Files in matching folders, such as `labels/day` and `images/day`, are paired first. What is left may be paired
    across folders whose names do not contradict each other.
    """
    label_of: dict[str, str] = {}  # By image.

    def claim(files: list[str], may_pair: FolderRule) -> list[str]:
        """Adds pairs to `label_of` and returns the files left over. A clash is an error only between exact names."""
        for lenient in _LENIENCIES:
            claims, unmatched = defaultdict(list), []
            for file in files:
                here = folder_of(file)
                found = finder.namesakes(stem_of(file), place_of(here), lenient)
                found = finder.nearest([image for image in found if may_pair(here, folder_of(image))], here)
                if len(found) == 1:
                    claims[found[0]].append(file)
                elif found and not lenient:
                    problems.append(Problem(finder.folder.path(file), _ambiguity(found)))
                else:
                    unmatched.append(file)
            for image, claimants in claims.items():
                if lenient and (len(claimants) > 1 or image in label_of):
                    unmatched += claimants
                    continue
                for file in claimants:
                    if (first := label_of.setdefault(image, file)) != file:
                        cause = f"two files label one image: it and {first} both label {image}; remove one"
                        problems.append(Problem(finder.folder.path(file), cause))
            files = unmatched
        return files

    if waiting := claim(label_files, lambda here, there: place_of(here) == place_of(there)):
        in_place = dict(label_of)
        waiting = claim(waiting, _rule_across_folders(finder, in_place))
        partnered = {folder_of(file) for both in in_place.items() for file in both}
        cause = "it is paired by its name alone with an image in another part of the data"
        problems += [
            Problem(finder.folder.path(file), f"{cause}: {image}", "warning")
            for image, file in label_of.items()
            if image not in in_place and (folder_of(file) in partnered or folder_of(image) in partnered)
        ]
    images = {file: image for image, file in label_of.items()} | {f: f"{f.rpartition('.')[0]}.jpg" for f in waiting}
    return {file: images[file] for file in label_files if file in images}


def _rule_across_folders(finder: ImageFinder, label_of: dict[str, str]) -> FolderRule:
    """A folder that has found its partner takes on another only if that one's name says what it holds."""
    paired_stems = defaultdict(set)
    for file in label_of.values():
        paired_stems[folder_of(file)].add(stem_of(file))
    labelled = {*map(folder_of, label_of)}

    @cache
    def may_pair(here: str, there: str) -> bool:
        if _contradict(here, there):
            return False
        if here in paired_stems:
            holds_copies = any(stem_of(image) in paired_stems[here] for image in finder.by_folder[there])
            return there not in labelled and _names_a_kind(there) and not holds_copies
        return there not in labelled or _names_a_kind(here)

    return may_pair


def _contradict(here: str, there: str) -> bool:
    """Whether two folders are different parts of the data, as `labels/a` and `images/b` are."""
    if _in_other_splits(here, there):
        return True
    own, theirs = {*place_of(here)}, {*place_of(there)}
    if own <= theirs or theirs <= own:
        return False
    # Siblings with any names, such as `boxes` and `shots`, may be the labels and the images of one part.
    parts, other_parts = here.split("/"), there.split("/")
    differences = sum(map(str.__ne__, parts, other_parts))
    return differences > 1 and (len(parts) == len(other_parts) or (_names_a_kind(here) and _names_a_kind(there)))


def _in_other_splits(here: str, there: str) -> bool:
    return len({split_of(here), split_of(there)} - {None}) > 1


@cache
def place_of(folder: str) -> tuple[str, ...]:
    """The part of the data that a folder holds: `valid/images/day` and `labels/val/day` both give ("val", "day")."""
    parts = (
        " ".join(SPLIT_WORDS.get(word, word) for word in _words(part) if not _KIND_WORD.fullmatch(word))
        for part in folder.split("/")
    )
    return tuple(filter(None, parts))


def _names_a_kind(folder: str) -> bool:
    return any(map(_KIND_WORD.fullmatch, _words(folder)))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name_key(name, lenient=True))


def name_key(name: str, lenient: bool) -> str:
    """Equal for names that count as the same. macOS spells accents differently in file names."""
    return unicodedata.normalize("NFC", unquote(name).strip().casefold() if lenient else name)


def _ambiguity(images: list[str]) -> str:
    return f"two images fit its name: it could belong to {images[0]} or to {images[1]}; rename or remove one"
