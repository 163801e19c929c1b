"""Which pictures of a user's folder are for training, and which for scoring."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from detector.data.discovery.folder import SPLIT_WORDS, Folder, folder_of, nearest, split_of, stem_of, suffix_of
from detector.data.discovery.formats import Contents, data_yaml
from detector.data.labels import LabelError, LabelledImage, Problem, Role, Split, as_list, read_text
from detector.data.readers.yolo_text import read_data_yaml
from detector.errors import DetectorError, suggest
from detector.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

EVERYTHING = "all"
_PRESENCE_FLAG = re.compile(r"\s+(-1|0|1)$")  # Ends each line of a per-class list.


class SplitFinder:
    """Looks, in order, at COCO files, a data.yaml, lists of names, and the names of folders."""

    def __init__(self, folder: Folder, contents: Contents, use_yaml: bool) -> None:
        self.folder, self.contents = folder, contents
        self._by_stem = defaultdict(list)
        for picture in contents.images:
            self._by_stem[stem_of(picture)].append(picture)
        from_files = {name: split for name, split in contents.splits.items() if name in SPLIT_WORDS}
        self.splits = from_files or (use_yaml and self._from_yaml()) or self._from_lists() or self._from_folders()

    def named(self, name: str) -> Split:
        """A split that the user names: one that was found, `all`, a COCO file, a list, or a folder."""
        known = {**self.contents.splits, **self.splits}
        if found := known.get(name) or known.get(SPLIT_WORDS.get(name.lower(), "")):
            return found
        images = self.contents.images
        if name == EVERYTHING:
            return self._split(name, list(images.values()))
        if lists := [file for file in self.folder.files[".txt"] if name in (file, stem_of(file))]:
            return self._split(name, self._listed(lists))
        if inside := [image for picture, image in images.items() if f"/{name.strip('/')}/" in f"/{picture}"]:
            return self._split(name, inside)
        raise DetectorError(f"{self.folder.root} has no split '{name}'. {suggest(name, [*known, EVERYTHING])}")

    def _split(self, name: str, images: list[LabelledImage]) -> Split:
        category_ids = self.contents.category_ids or Split.join(list(self.contents.splits.values())).category_ids
        return Split(name, list(dict.fromkeys(images)), category_ids)

    def _from_yaml(self) -> dict[str, Split]:
        if not (path := data_yaml(self.folder)):
            return {}
        entries = {SPLIT_WORDS[key]: value for key, value in read_data_yaml(path).items() if key in SPLIT_WORDS}
        splits = {}
        for name, places in entries.items():
            if places and places not in ("null", "~", "None"):
                found = [self._yaml_place(path, place) for place in as_list(places)]
                if None in found:  # Roboflow names a test folder whether or not it made one.
                    cause = f"'{name}: {places}' is not in the data set"
                    self.contents.problems.append(Problem(str(path), cause, "error" if name == "train" else "warning"))
                if any(images is not None for images in found):
                    splits[name] = self._split(name, [image for images in found for image in images or []])
        return splits

    def _yaml_place(self, yaml: Path, place: str) -> list[LabelledImage] | None:
        """Such paths are often another machine's, or start with a stray `../`: the longest tail that exists counts."""
        parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        stated = str(read_data_yaml(yaml).get("path") or "").replace("\\", "/").rpartition("/")[2].strip(".")
        for start in range(len(parts) or 1):
            for base in (yaml.parent, self.folder.root, yaml.parent / stated):
                path = base.joinpath(*parts[start:])
                if path.is_file():
                    return self._listed([path.relative_to(self.folder.root).as_posix()])
                # A bare `images` left over from `../test/images` would be some other split's.
                if path.is_dir() and split_of("/".join(parts[start:])) == split_of("/".join(parts[-2:])):
                    prefix = f"{path}/"
                    return [image for image in self.contents.images.values() if image.path.startswith(prefix)]
        return None

    def _from_lists(self) -> dict[str, Split]:
        plain, per_class = defaultdict(list), defaultdict(list)
        for file in self.folder.files[".txt"]:
            stem = stem_of(file).lower()
            if stem in SPLIT_WORDS and not self.folder.candidates(stem_of(file)):
                plain[SPLIT_WORDS[stem]].append(file)
            elif "ImageSets/Main/" in file and (word := stem.rpartition("_")[2]) in SPLIT_WORDS:
                per_class[SPLIT_WORDS[word]].append(file)  # All that VoTT writes.
        return {name: self._split(name, self._listed(files)) for name, files in (plain or per_class).items()}

    def _from_folders(self) -> dict[str, Split]:
        members = defaultdict(list)
        for picture, image in self.contents.images.items():
            label_file = image.label_file.removeprefix(self.folder.path(""))
            if name := split_of(folder_of(picture)) or split_of(folder_of(label_file)):
                members[name].append(image)
        # A folder called `train` among others that are no splits is more likely a class.
        if len(members) == 1 and sum(map(len, members.values())) < len(self.contents.images) and "train" in members:
            return {}
        return {name: self._split(name, images) for name, images in members.items()}

    def _listed(self, files: list[str]) -> list[LabelledImage]:
        images = []
        for file in files:
            try:
                lines = read_text(self.folder.path(file)).replace("\\", "/").splitlines()
            except LabelError as error:
                raise DetectorError(f"{self.folder.path(file)}: {error}.") from None
            for number, line in enumerate(lines, start=1):
                if line.strip() and (image := self._look_up(line.strip(), file, number)):
                    images.append(image)
        return images

    def _look_up(self, line: str, file: str, number: int) -> LabelledImage | None:
        for name in (line, _PRESENCE_FLAG.sub("", line)):
            base = stem_of(name) if suffix_of(name) in (*IMAGE_SUFFIXES, ".xml", ".txt") else name.rpartition("/")[2]
            if pictures := self.folder.candidates(name) or self._by_stem.get(base):
                break
        try:
            labelled = [picture for picture in pictures or [] if picture in self.contents.images]
            picture = nearest(labelled or pictures or [], f"{folder_of(file)}/{folder_of(name)}")
            if picture is None:
                raise LabelError("the data set has no such picture")
        except LabelError as error:
            return LabelledImage(name, "", self.folder.path(file), faults=[f"line {number} ('{name}'): {error}"])
        return self.contents.images.get(picture)  # A picture with no annotation is reported elsewhere.


def assign_roles(splits: dict[str, Split], everything: Split, holdout: float, seed: int) -> dict[Role, Split]:
    """Score on test if there is one, else on val, and train on the other splits. With neither, hold some out."""
    scored = splits.get("test") or splits.get("val")
    others = [splits[name] for name in ("train", "val", "trainval") if name in splits and splits[name] is not scored]
    pool = Split.join(others) if others else everything
    if scored is None or (others and pool.images and _paths(pool) == _paths(scored)):
        return hold_out(pool, holdout, seed)
    return {"train": without(pool, scored), "eval": scored}


def hold_out(pool: Split, share: float, seed: int) -> dict[Role, Split]:
    """Pictures are ranked by a hash of their names, so adding some moves few of the others."""
    ranked = sorted(
        pool.images, key=lambda image: hashlib.sha256(f"{seed}/{image.id}".encode(errors="replace")).digest()
    )
    count = max(round(share * len(ranked)), 1)
    held = Split("hold-out", ranked[:count], pool.category_ids)
    log.info(
        "The data has no separate split to score on, so %d of its %d images are held out (data.holdout=%g, "
        "data.holdout_seed=%d). data.eval=all scores every image instead.",
        len(held.images), len(ranked), share, seed,
    )  # fmt: skip
    return {"train": Split(f"{pool.name} less the hold-out", ranked[count:], pool.category_ids), "eval": held}


def shared_pictures(splits: dict[str, Split], digests: Mapping[str, str] | None = None) -> list[Problem]:
    """Pictures that stand in two splits: one file, or given each file's digest, copies under other names."""
    places = defaultdict(list)
    for name, split in splits.items():
        for path in _paths(split):
            places[digests.get(path, path) if digests else path].append((path, name))
    problems = []
    for found in places.values():
        paths, names = (sorted(set(column)) for column in zip(*found, strict=True))
        if "test" not in names and "trainval" in names:
            names.remove("trainval")  # It is meant to repeat train and val.
        if len(names) > 1 and (digests is None or len(paths) > 1):
            copies = f", with its copy {paths[1]}" if len(paths) > 1 else ""
            cause = f"the image stands in more than one split{copies}: {', '.join(names)}"
            problems.append(Problem(paths[0], cause, "warning"))
    return sorted(problems, key=str)


def without(split: Split, other: Split) -> Split:
    excluded = _paths(other)
    return replace(split, images=[image for image in split.images if image.path not in excluded])


def _paths(split: Split) -> set[str]:
    return {image.path for image in split.images if image.path}
