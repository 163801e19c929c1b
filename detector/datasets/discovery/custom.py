"""A user's own data set, as their labelling tool exported it."""

import copy
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from detector.datasets.checks import shared_images
from detector.datasets.discovery import declarations
from detector.datasets.discovery.accounting import account
from detector.datasets.discovery.contents import Contents
from detector.datasets.discovery.declarations import Declaration, find_declaration
from detector.datasets.discovery.folder import Folder, folder_of, split_in_name, split_of
from detector.datasets.discovery.formats import LabelFiles
from detector.datasets.discovery.holdout import HOLD_OUT, hold_out
from detector.datasets.discovery.joining import by_place, images_of, joined_roles, share_classes
from detector.datasets.discovery.merging import merge
from detector.datasets.discovery.splits import EVERYTHING, SplitFinder
from detector.datasets.formats import FormatChoice
from detector.datasets.formats.coco_json import CocoJson
from detector.datasets.labels import LabelledImage, Labels, Names, Problem, Role, Split, as_list
from detector.datasets.source import DataSource
from detector.datasets.zips import is_zip, unpacked
from detector.errors import DetectorError, suggest
from detector.names import clean_name, match_names
from detector.ranges import OpenFraction
from detector.runtime.memory import collector_paused

log = logging.getLogger(__name__)

Divider = Callable[[Split, list[Problem]], tuple[Split, Split]]


class Custom(DataSource):
    def __init__(
        self,
        root: str | list[str] | None,
        format: FormatChoice,
        train: Names | None,
        val: Names | None,
        eval: Names | None,
        classes: Names | None,
        holdout: OpenFraction,
        holdout_seed: int,
    ) -> None:
        """`root` is a folder, a zip, a data.yaml, an obj.data or, to score, a COCO file; or a list of these.

        None, in the other arguments, means what is found in the data.
        """
        if root is None:
            raise DetectorError("data=custom needs data.root=FOLDER.")
        self.roots = [*map(_checked_root, as_list(root))]
        if not self.roots:
            raise DetectorError("data.root is an empty list.")
        self.root = self.roots[0]
        self.format = None if format == "auto" else format
        given: dict[Role, Names | None] = {"train": train, "val": val, "eval": eval}
        self.names = {role: as_list(names) for role, names in given.items() if names is not None}
        self.classes = None if classes is None else [clean_name(name) for name in as_list(classes)]
        # Makes a part to train on and a part to score of data that has no split for scoring.
        self.divide: Divider = partial(hold_out, share=holdout, seed=holdout_seed)
        # What `read` found: the images to train on, and the ones that it had to divide, if any.
        self.training_files: list[str] = []
        self.pool: Split | None = None
        self._may_lack_splits = False  # True for one folder among several, whose `names` are then those that it has.

    @property
    def can_train(self) -> bool:  # type: ignore[override]
        return not (self.root.is_file() and self.root.suffix.lower() == ".json")

    @collector_paused()
    def read(self, roles: Sequence[Role], needs_images: bool = True) -> Labels:
        if len(self.roots) > 1:
            return self._read_joined(roles, needs_images)
        if not self.can_train:
            return self._read_lone_file(roles, needs_images)
        # 1. List every file.
        home, declaration = _home_of(self.root)
        contents = Contents(Folder(home, complete=True))
        label_files = LabelFiles(contents.finder)

        # 2. Read the labels, each with its image.
        numbered = label_files.numbered()
        format = label_files.choose_format(self.format or (numbered[0] if declaration and numbered else None))
        log.info("Reading %s as %s", home, format.title)
        if format.numbers_classes:
            declaration = declaration or find_declaration(contents.folder, contents.problems)
        contents.read(format, label_files, declaration, self.classes or [])

        # 3. Find the splits, and give them their roles.
        finder = SplitFinder(contents, declaration, {file for name in numbered for file in label_files.of(name)})
        if self._may_lack_splits:
            own = {role: [name for name in names if finder.find(name)] for role, names in self.names.items()}
            self.names = {role: names for role, names in own.items() if names}
        assigned = self._assign_roles(finder, self.names)
        self.training_files = sorted(assigned["train"].paths())
        splits = finder.splits or {EVERYTHING: finder.everything}
        # Some tools need a val split, and so are given one folder under two names.
        if "train" in roles and len({frozenset(split.paths()) for split in splits.values()}) > 1:
            listed = {name: [(image.path,) * 2 for image in s.images if image.path] for name, s in splits.items()}
            contents.problems += shared_images(listed)

        # 4. Give a reason for each file that is left.
        unused = account(contents, label_files, format, list(assigned.values()))
        return replace(self._labels(contents, splits, assigned, roles), unused=unused)

    def _read_joined(self, roles: Sequence[Role], needs_images: bool) -> Labels:
        """Each folder is read in its own format and with its own splits. Only then is anything held out."""
        sources = [copy.copy(self) for _ in self.roots]
        for source, root in zip(sources, self.roots, strict=True):
            source.root, source.roots, source.classes, source._may_lack_splits = root, [root], None, True
            source.divide = lambda pool, _: (pool, Split(HOLD_OUT, []))
        parts = [source.read(["train", "val", "eval"], needs_images) for source in sources]
        for role, names in self.names.items():
            for name in {*names} - {name for source in sources for name in source.names.get(role, [])}:
                raise DetectorError(f"data.{role} names the split '{name}', which no folder of data.root has.")
        for path, count in Counter(p for part in parts for p in {image.path for image in images_of(part)}).items():
            if path and count > 1:
                raise DetectorError(f"Two entries of data.root hold {path}. Move one folder out of the other.")

        problems = [problem for part in parts for problem in part.problems]
        images = [image for part in parts for image in images_of(part)]
        classes = self._choose_classes(images, share_classes(parts), problems)
        home, assigned = Path(os.path.commonpath([str(part.folder) for part in parts])), joined_roles(parts)
        if "eval" not in assigned:
            self.pool = _in_order(assigned["train"], home)
            assigned["train"], assigned["eval"] = self.divide(self.pool, problems)
            assigned["val"] = assigned["eval"]
        self.training_files = sorted(assigned["train"].paths())
        splits, unused = by_place(parts, home)
        return replace(_ordered_labels(classes, splits, assigned, roles, problems, home), unused=unused)

    def _read_lone_file(self, roles: Sequence[Role], needs_images: bool) -> Labels:
        if "train" in roles:
            raise DetectorError(f"A lone COCO file can only be scored on. Set data.root to the folder of {self.root}.")
        parent = self.root.parent
        home = parent.parent if parent.name.lower() == "annotations" else parent
        contents = Contents(Folder(home, scan=needs_images))
        contents.read_set(CocoJson(), self.root.relative_to(home).as_posix())
        ((_, split),) = contents.file_splits
        return self._labels(contents, {split.name: split}, {"val": split, "eval": split}, roles)

    def _assign_roles(self, finder: SplitFinder, names: dict[Role, list[str]]) -> dict[Role, Split]:
        """Train on train, choose on val and score test. `names` holds the splits that the user chose for any role."""
        if names.get("eval") == ["train"] and not finder.find("train"):  # Then it stands for whatever is trained on.
            roles = self._assign_roles(finder, {role: own for role, own in names.items() if role != "eval"})
            return roles | {"eval": roles["train"]}
        named = {role: merge([*map(finder.named, own)]) for role, own in names.items()}
        found = dict(finder.splits)
        passed_over = [found.pop(name, None) for name in ("val", "test") if _is_passed_over(finder, name)]
        if "val" in found and "test" in found and found["val"].paths() == found["test"].paths():
            del found["test"]  # Some exports name one folder as both.

        # The images of a split that was found go to the role that the user gave them, if any.
        train, final = named.get("train"), named.get("eval")
        test = _remainder(found.get("test"), train, named.get("val"))
        val = named.get("val") or _remainder(found.get("val"), train)
        if not train:
            if pools := [found[name] for name in ("train", "trainval") if name in found]:
                train = Split.join(pools)
                # Some exports name their one folder as every split.
                val = None if val and "val" not in named and val.paths() == train.paths() else val
                test = None if test and test.paths() == train.paths() else test
            else:
                train = finder.everything.without(*passed_over)
                if val and test and "val" not in named and not train.without(val, test).images:
                    train, val = val, None  # There is nothing else to train on.
            train = train.without(val, final, test)
            if "train" in found and train.paths() == found["train"].paths():
                train = found["train"]  # A trainval list added nothing.

        final = final or test or val
        if not final:
            self.pool = _in_order(train, finder.folder.root)
            train, final = self.divide(self.pool, finder.contents.problems)
            val = final
        elif val and val.paths() == final.paths():
            val = final
        elif "val" not in named:
            val = _remainder(val, final) or (None if split_in_name(final.name) == "test" else final)
        return {"train": train, "val": val, "eval": final} if val else {"train": train, "eval": final}

    def _labels(
        self, contents: Contents, splits: dict[str, Split], assigned: dict[Role, Split], roles: Sequence[Role]
    ) -> Labels:
        images = list({image: None for split in [*splits.values(), *assigned.values()] for image in split.images})
        classes = self._choose_classes(images, contents.declared_classes, contents.problems)
        return _ordered_labels(classes, splits, assigned, roles, contents.problems, contents.folder.root)

    def _choose_classes(
        self, images: list[LabelledImage], declared: Iterable[str], problems: list[Problem]
    ) -> list[str]:
        """Sorted by name, so that neither the format nor the order of ids in a file matters."""
        first_file = {entry[0]: image.label_file for image in reversed(images) for entry in image.objects}
        found = sorted({*first_file, *declared})
        matches = match_names(self.classes or [], found)
        chosen = [found[number] for number in matches.values()]
        spellings = defaultdict(list)
        for name in found:
            spellings[name.casefold()].append(name)
        for names in spellings.values():
            # Naming them all in data.classes says that they are meant to differ.
            if len(names) > 1 and (self.classes is None or 0 < len({*names} & {*chosen}) < len(names)):
                files = [first_file.get(name, str(self.root)) for name in names]
                cause = f"the class '{names[0]}' differs only by case from '{names[1]}' in {files[1]}"
                problems.append(Problem(files[0], cause))
        if self.classes is None:
            return found
        for name, count in Counter(self.classes).items():
            if count > 1:
                raise DetectorError(f"data.classes names '{name}' {count} times.")
            if name not in matches:
                raise DetectorError(f"data.classes names '{name}', which {self.root} lacks. {suggest(name, found)}")
        if left_out := sorted({*first_file} - {*chosen}):
            cause = f"objects of classes that data.classes does not name are left out: {', '.join(left_out)}"
            problems.append(Problem(str(self.root), cause, "warning"))
            for image in images:
                image.objects = [entry for entry in image.objects if entry[0] in chosen]
        return chosen


def image_files(root: Path) -> list[str]:
    """Every image of the data set that has this `data.root`, labelled or not. There are none if it is gone."""
    with suppress(DetectorError, OSError):
        folder = Folder(_home_of(root)[0])
        return [*map(folder.path, sorted(folder.images))]
    return []


def _checked_root(text: str) -> Path:
    root = Path(text).expanduser().absolute()
    if not root.exists():
        raise DetectorError(f"data.root is {root}, which does not exist.")
    if root.is_file() and root.suffix.lower() not in (".zip", ".json", *declarations.SUFFIXES):
        raise DetectorError(f"data.root must be a folder, a zip, a data.yaml, an obj.data or a COCO file: {root}.")
    return root


def _ordered_labels(
    classes: list[str],
    splits: dict[str, Split],
    assigned: dict[Role, Split],
    roles: Sequence[Role],
    problems: list[Problem],
    home: Path,
) -> Labels:
    distinct = {id(split): split for split in [*splits.values(), *assigned.values()]}
    ordered = {key: _in_order(split, home) for key, split in distinct.items()}
    on_disk = {name: ordered[id(split)] for name, split in splits.items()}
    used = {role: ordered[id(assigned[role])] for role in roles if role in assigned}
    return Labels(classes, on_disk, used, problems, home, verbatim=False)


def _home_of(root: Path) -> tuple[Path, Declaration | None]:
    """The folder that a `data.root` stands for, and the declaration, if it names one."""
    if is_zip(root):
        return unpacked(root), None
    if root.is_dir():
        return root, None
    declaration = Declaration.read(root, must_describe_data=True)
    return declaration.home(), declaration


def _in_order(split: Split, root: Path) -> Split:
    """Sorts a split by id. Images with one name in different folders go by their paths instead."""
    uses = Counter(image.id for image in split.images)
    images = [
        replace(image, id=image.path.removeprefix(f"{root}/")) if uses[image.id] > 1 and image.path else image
        for image in split.images
    ]
    return replace(split, images=sorted(images, key=lambda image: image.id))


def _is_passed_over(finder: SplitFinder, name: str) -> bool:
    """Whether there is a split or a folder of this name with no labelled objects, which is then reported."""
    folder, split = finder.folder, finder.splits.get(name)
    places = [place for place in folder.folders if split_of(place) == name]
    if split is None and places:
        inside = [image for file, image in finder.contents.images.items() if split_of(folder_of(file)) == name]
        split = Split(name, inside)
    if split is None or split.is_labelled():
        return False
    cause = f"a split with no labelled objects is passed over: {name}"
    finder.contents.problems.append(Problem(folder.path(next(iter(places), "")), cause, "warning"))
    finder.contents.reasons |= dict.fromkeys(map(folder.relative, split.paths()), "its split has no labelled objects")
    return True


def _remainder(split: Split | None, *others: Split | None) -> Split | None:
    rest = split.without(*others) if split else None
    return rest if rest and rest.is_labelled() else None
