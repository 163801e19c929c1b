"""A user's own data set, as their labelling tool exported it."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from detector.datasets.discovery import declarations
from detector.datasets.discovery.contents import Contents
from detector.datasets.discovery.folder import Folder
from detector.datasets.discovery.holdout import HOLD_OUT, hold_out
from detector.datasets.discovery.joining import by_place, joined_roles, share_classes
from detector.datasets.discovery.reading import DataFolder
from detector.datasets.discovery.roles import Divider
from detector.datasets.formats import FormatChoice
from detector.datasets.formats.coco_json import CocoJson
from detector.datasets.labels import Labels, Names, Problem, Role, Split, as_list
from detector.datasets.source import DataSource
from detector.errors import DetectorError, suggest
from detector.names import clean_name, match_names
from detector.ranges import OpenFraction
from detector.runtime.memory import collector_paused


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
        # For data that has no split to score on.
        self.divide: Divider = partial(hold_out, share=holdout, seed=holdout_seed)
        # What `read` found: the images to train on, and the ones that it had to divide, if any.
        self.training_files: list[str] = []
        self.pool: Split | None = None

    @property
    def can_train(self) -> bool:  # type: ignore[override]
        return not (self.root.is_file() and self.root.suffix.lower() == ".json")

    @collector_paused()
    def read(self, roles: Sequence[Role], needs_images: bool = True) -> Labels:
        if len(self.roots) > 1:
            labels = self._read_joined()
        elif self.can_train:
            folder = DataFolder(self.root, self.format, self.classes or [])
            labels = folder.labels(self.names, self._divide, for_training="train" in roles)
        else:
            labels = self._read_lone_file(roles, needs_images)
        self.training_files = sorted(labels.roles["train"].paths()) if "train" in labels.roles else []
        classes = self._choose_classes(labels)
        distinct = {id(split): split for split in [*labels.splits.values(), *labels.roles.values()]}
        ordered = {key: split.in_order(labels.folder) for key, split in distinct.items()}
        on_disk = {name: ordered[id(split)] for name, split in labels.splits.items()}
        used = {role: ordered[id(labels.roles[role])] for role in roles if role in labels.roles}
        return replace(labels, classes=classes, splits=on_disk, roles=used, verbatim=False)

    def _divide(self, pool: Split, problems: list[Problem]) -> tuple[Split, Split]:
        self.pool = pool
        return self.divide(pool, problems)

    def _read_joined(self) -> Labels:
        """A folder need not have every split that is named. Nothing is held out until all are joined."""
        parts, missing = [], {(role, name) for role, names in self.names.items() for name in names}
        for root in self.roots:
            folder = DataFolder(root, self.format, [])
            own = {role: has for role, names in self.names.items() if (has := [*filter(folder.finder.find, names)])}
            missing -= {(role, name) for role, names in own.items() for name in names}
            parts.append(folder.labels(own, lambda pool, _: (pool, Split(HOLD_OUT, [])), for_training=True))
        if missing:
            role, name = min(missing)
            raise DetectorError(f"data.{role} names the split '{name}', which no folder of data.root has.")
        for path, count in Counter(path for part in parts for path in {image.path for image in part.images()}).items():
            if path and count > 1:
                raise DetectorError(f"Two entries of data.root hold {path}. Move one folder out of the other.")

        classes, problems = share_classes(parts), [problem for part in parts for problem in part.problems]
        home, roles = Path(os.path.commonpath([str(part.folder) for part in parts])), joined_roles(parts)
        if "eval" not in roles:
            roles["train"], roles["eval"] = self._divide(roles["train"].in_order(home), problems)
            roles["val"] = roles["eval"]
        splits, unused = by_place(parts, home)
        return Labels(classes, splits, roles, problems, home, unused)

    def _read_lone_file(self, roles: Sequence[Role], needs_images: bool) -> Labels:
        if "train" in roles:
            raise DetectorError(f"A lone COCO file can only be scored on. Set data.root to the folder of {self.root}.")
        parent = self.root.parent
        home = parent.parent if parent.name.lower() == "annotations" else parent
        contents = Contents(Folder(home, scan=needs_images))
        classes = contents.read_set(CocoJson(), self.root.relative_to(home).as_posix())
        ((_, split),) = contents.file_splits
        return Labels(classes, {split.name: split}, {"val": split, "eval": split}, contents.problems, home)

    def _choose_classes(self, labels: Labels) -> list[str]:
        """Sorted by name, so that neither the format nor the order of ids in a file matters."""
        images, problems = labels.images(), labels.problems
        first_file = {entry[0]: image.label_file for image in reversed(images) for entry in image.objects}
        found = sorted({*first_file, *labels.classes})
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


def _checked_root(text: str) -> Path:
    root = Path(text).expanduser().absolute()
    if not root.exists():
        raise DetectorError(f"data.root is {root}, which does not exist.")
    if root.is_file() and root.suffix.lower() not in (".zip", ".json", *declarations.SUFFIXES):
        raise DetectorError(f"data.root must be a folder, a zip, a data.yaml, an obj.data or a COCO file: {root}.")
    return root
