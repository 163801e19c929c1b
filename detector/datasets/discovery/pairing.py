"""Which image each label file belongs to, in the formats that have one file for each image."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from detector.datasets.discovery.folder import folder_of, stem_of
from detector.datasets.discovery.matching import (
    LENIENCIES,
    ImageFinder,
    ambiguity,
    in_other_splits,
    names_a_kind,
    place_of,
)
from detector.datasets.labels import Problem

FolderRule = Callable[[str, str], bool]  # Whether labels in the first folder may belong to images in the second.


def pair(finder: ImageFinder, label_files: Iterable[str], problems: list[Problem]) -> dict[str, str | None]:
    """Each label file's image, or None if it has none. A file that cannot be placed for certain is an error.

    Files in matching folders, such as `labels/day` and `images/day`, are paired first. What is left may be paired
    across folders whose names do not contradict each other.
    """
    label_of: dict[str, str] = {}  # By image.

    def claim(files: Iterable[str], may_pair: FolderRule) -> list[str]:
        waiting = list(files)
        for lenient in LENIENCIES:
            waiting = _claim_images(finder, waiting, may_pair, lenient, label_of, problems)
        return waiting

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
    return {file: image for image, file in label_of.items()} | dict.fromkeys(waiting)


def _claim_images(
    finder: ImageFinder,
    files: list[str],
    may_pair: FolderRule,
    lenient: bool,
    label_of: dict[str, str],
    problems: list[Problem],
) -> list[str]:
    """Adds pairs to `label_of` and returns the files left over. A clash is an error only between exact names."""
    claims, unmatched = defaultdict(list), []
    for file in files:
        here = folder_of(file)
        found = finder.namesakes(stem_of(file), place_of(here), lenient)
        found = finder.nearest([image for image in found if may_pair(here, folder_of(image))], here)
        if len(found) == 1:
            claims[found[0]].append(file)
        elif found and not lenient:
            problems.append(Problem(finder.folder.path(file), ambiguity(found)))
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
    return unmatched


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
            return there not in labelled and names_a_kind(there) and not holds_copies
        return there not in labelled or names_a_kind(here)

    return may_pair


def _contradict(here: str, there: str) -> bool:
    """Whether two folders are different parts of the data, as `labels/a` and `images/b` are."""
    if in_other_splits(here, there):
        return True
    own, theirs = {*place_of(here)}, {*place_of(there)}
    if own <= theirs or theirs <= own:
        return False
    # Siblings with any names, such as `boxes` and `shots`, may be the labels and the images of one part.
    parts, other_parts = here.split("/"), there.split("/")
    differences = sum(map(str.__ne__, parts, other_parts))
    return differences > 1 and (len(parts) == len(other_parts) or (names_a_kind(here) and names_a_kind(there)))
