"""The splits that a user's folder has."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property

from detector.datasets.discovery.contents import Contents
from detector.datasets.discovery.declarations import Declaration, class_lists
from detector.datasets.discovery.folder import SPLIT_WORDS, folder_of, split_of, stem_of, suffix_of
from detector.datasets.discovery.matching import ImageFinder
from detector.datasets.discovery.merging import merge
from detector.datasets.labels import LabelError, LabelledImage, Problem, Severity, Split, read_text, reading
from detector.errors import DetectorError, suggest

EVERYTHING = "all"
_PRESENCE_FLAG = re.compile(r"\s+(-1|0|1)$")  # Ends each line of a per-class list.


class SplitFinder:
    """Looks, in order, at a declaration, files that label many images, lists of names, and the names of folders."""

    def __init__(self, contents: Contents, declaration: Declaration | None, label_files: set[str]) -> None:
        self.contents, self.folder = contents, contents.folder
        self._texts = [file for file in self.folder.files[".txt"] if file not in label_files]
        alike = defaultdict(list)
        for _, split in contents.file_splits:
            alike[split.name].append(split)
        self._by_file_name = {name: replace(merge(splits), name=name) for name, splits in alike.items()}
        if self._by_file_name:
            self.everything = replace(merge(list(self._by_file_name.values())), name=EVERYTHING)
            self._images = {self.folder.relative(image.path): image for image in self.everything.images}
        else:
            self.everything = Split(EVERYTHING, list(contents.images.values()), contents.category_ids)
            self._images = contents.images
        self._splitting_files = [self.folder.relative(str(declaration.path))] if declaration else []
        self.splits = self._declared(declaration) if declaration else {}
        if not self.splits:
            self.splits = self._discovered()
        elif declaration and declaration.is_darknet:  # It has no key for a test split, and may omit `valid`.
            declared = Split.join(list(self.splits.values())).paths()
            self.splits = {n: s for n, s in self._discovered().items() if not s.paths() & declared} | self.splits
        if self._speaks_for_a_part(declaration):
            self.splits = {}

    def _speaks_for_a_part(self, declaration: Declaration | None) -> bool:
        """Whether the one split is that of a data set within this one, such as the corrected output of `predict`."""
        members = {frozenset(split.paths()) for split in self.splits.values()}
        if len(members) != 1 or "train" not in self.splits or not self._splitting_files:
            return False
        inner = folder_of(self._splitting_files[0]).partition("ImageSets")[0].rstrip("/") + "/"
        outside = [image for file, image in self._images.items() if not file.startswith(inner) and image.objects]
        if not outside or not all(self.folder.relative(path).startswith(inner) for path in members.pop()):
            return False
        if declaration and (rivals := {*class_lists(self.folder)} - self.contents.used_files):
            raise DetectorError(
                f"{self.folder.path(min(rivals))} and {declaration.path} number the classes differently. Move {inner} "
                f"out of {self.folder.root}, and name both folders, as in data.root=[a,b]."
            )
        cause = f"the one split covers only a folder, so the images outside it are pooled with it: {inner}"
        self.contents.problems.append(Problem(outside[0].path, cause, "warning"))
        return True

    def named(self, name: str) -> Split:
        if found := self.find(name):
            return found
        hint = suggest(name, {*self._by_file_name, *self.splits, EVERYTHING})
        raise DetectorError(f"{self.folder.root} has no split '{name}'. {hint}")

    def find(self, name: str) -> Split | None:
        """A split that the user names: one that was found, `all`, a label file, a list, or a folder."""
        known = {**self._by_file_name, **self.splits}
        if found := known.get(name) or known.get(SPLIT_WORDS.get(name.lower(), "")):
            return found
        if name == EVERYTHING:
            return self.everything
        if files := [split for file, split in self.contents.file_splits if _goes_by(file, name)]:
            return replace(merge(files), name=name)
        if lists := [file for file in self._texts if _goes_by(file, name)]:
            return self._split(name, self._listed(lists))
        inside = [image for file, image in self._images.items() if f"/{name.strip('/')}/" in f"/{file}"]
        return self._split(name, inside) if inside else None

    @cached_property
    def _labelled(self) -> ImageFinder:
        return ImageFinder(self.folder, self._images)

    def _split(self, name: str, images: list[LabelledImage]) -> Split:
        return Split(name, list(dict.fromkeys(images)), self.everything.category_ids)

    def _discovered(self) -> dict[str, Split]:
        from_files = {name: split for name, split in self._by_file_name.items() if name in SPLIT_WORDS}
        return from_files or self._from_lists() or self._from_folders()

    def _declared(self, declaration: Declaration) -> dict[str, Split]:
        splits = {}
        for name, places in declaration.splits().items():
            paths = {place: declaration.resolve(place, self.folder.root) for place in places}
            images = []
            for place, path in paths.items():
                if path is None:  # Roboflow names a test folder whether or not it made one.
                    cause = f"a split that it names is not in the data set: '{name}: {place}'"
                    severity: Severity = "error" if name == "train" else "warning"
                    self.contents.problems.append(Problem(str(declaration.path), cause, severity))
                elif path.is_file():
                    images += self._listed([os.path.relpath(path, self.folder.root)])
                else:
                    prefix = f"{path}/"
                    inside = [image for image in self._images.values() if image.path.startswith(prefix)]
                    images += inside or [i for i in self._images.values() if i.label_file.startswith(prefix)]
            if any(paths.values()):
                splits[name] = self._split(name, images)
        return splits

    def _from_lists(self) -> dict[str, Split]:
        plain, per_class = defaultdict(list), defaultdict(list)
        for file in self._texts:
            stem = stem_of(file).lower()
            if stem in SPLIT_WORDS:
                plain[SPLIT_WORDS[stem]].append(file)
            elif "ImageSets/Main/" in file and (word := stem.rpartition("_")[2]) in SPLIT_WORDS:
                per_class[SPLIT_WORDS[word]].append(file)  # All that VoTT writes.
        return {name: self._split(name, self._listed(files)) for name, files in (plain or per_class).items()}

    def _from_folders(self) -> dict[str, Split]:
        members = defaultdict(list)
        for file, image in self._images.items():
            if name := split_of(folder_of(file)) or split_of(folder_of(self.folder.relative(image.label_file))):
                members[name].append(image)
        # A folder called `train` among others that are no splits is more likely a class.
        if len(members) == 1 and sum(map(len, members.values())) < len(self._images) and "train" in members:
            train = {*members["train"]}
            other = next(image.path for image in self._images.values() if image not in train)
            cause = "it is outside the train folder but is pooled with it; data.train and data.eval can name the splits"
            self.contents.problems.append(Problem(other, cause, "warning"))
            return {}
        # A training folder that has lost its labels must not be replaced by the other splits.
        folders = self.contents.finder.by_folder.keys() - self.folder.outputs
        if sum(map(len, members.values())) == len(self._images) and "train" in map(split_of, folders):
            members.setdefault("train", [])
        return {name: self._split(name, images) for name, images in members.items()}

    def _listed(self, files: list[str]) -> list[LabelledImage]:
        images = []
        for file in files:
            with reading(self.folder.path(file)):
                lines = read_text(self.folder.path(file)).replace("\\", "/").splitlines()
            self.contents.used_files.add(file)
            self._splitting_files.append(file)
            for number, line in enumerate(lines, start=1):
                if line.strip() and (image := self._look_up(line.strip(), file, number)):
                    images.append(image)
        return images

    def _look_up(self, line: str, file: str, number: int) -> LabelledImage | None:
        """None for an image with no labels, which the accounting reports."""
        try:
            for name in dict.fromkeys((line, _PRESENCE_FLAG.sub("", line).strip('"'))):
                bare = name.rpartition(".")[0] if suffix_of(name) in (".xml", ".txt", ".json") else name
                for finder in (self._labelled, self.contents.finder):
                    if found := finder.locate(bare, folder_of(file)):
                        return self._images.get(found)
            raise LabelError("the data set has no such image")
        except LabelError as error:
            return LabelledImage(name, "", self.folder.path(file), faults=[f"line {number} ('{name}'): {error}"])


def _goes_by(file: str, name: str) -> bool:
    return name == stem_of(file) or f"/{file}".endswith(f"/{name}")
