"""A user's own data set, as their labelling tool exported it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detector.data.discovery.folder import Folder
from detector.data.discovery.formats import FORMATS, Contents, detect_format, read_coco, read_voc, read_yolo
from detector.data.discovery.splits import EVERYTHING, SplitFinder, assign_roles, hold_out, shared_pictures, without
from detector.data.labels import LabelledImage, Labels, Problem, Role, Split, as_list, clean_name
from detector.data.source import DataSource
from detector.errors import DetectorError, require_choice, suggest
from detector.runtime.memory import collector_paused

log = logging.getLogger(__name__)


class Custom(DataSource):
    def __init__(
        self,
        root: str | None,
        format: str = "auto",
        train: str | Sequence[str] | None = None,
        eval: str | Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        holdout: float = 0.2,
        holdout_seed: int = 0,
    ) -> None:
        """`root` is a folder or, for scoring, one COCO file. Whatever is not given is found in the data."""
        if root is None:
            raise DetectorError("data=custom needs data.root=FOLDER.")
        require_choice("data.format", format, ["auto", *FORMATS])
        if not 0 < holdout < 1:
            raise DetectorError(f"data.holdout must be between 0 and 1, not {holdout}.")
        self.root = Path(root).expanduser().absolute()
        if not self.root.exists():
            raise DetectorError(f"data.root is {self.root}, which does not exist.")
        self.format, self.train, self.eval = format, train, eval
        self.classes = None if classes is None else [clean_name(name) for name in as_list(classes)]
        self.holdout = holdout, holdout_seed

    @collector_paused()
    def read(self, roles: Sequence[Role], pictures: bool = True) -> Labels:
        if self.root.is_file() and self.root.suffix.lower() == ".json":
            contents = self._read_lone_file(roles, pictures)
            splits = contents.splits
            assigned: dict[Role, Split] = {"eval": next(iter(splits.values()))}
        else:
            folder = Folder(self.root if self.root.is_dir() else self._folder_of_yaml())
            format = detect_format(folder) if self.format == "auto" else self.format
            log.info("Reading %s as %s", folder.root, format.upper())
            readers = {
                "voc": read_voc,
                "coco": read_coco,
                "yolo": lambda folder: read_yolo(folder, self.classes),
            }
            contents = readers[format](folder)
            finder = SplitFinder(folder, contents, use_yaml=format == "yolo")
            assigned = self._assign(finder)
            splits = finder.splits or {EVERYTHING: finder.named(EVERYTHING)}
            if "train" in roles:
                contents.problems += _unused_pictures(folder, contents, [*splits.values(), *assigned.values()])
                contents.problems += shared_pictures(splits)
        every_image = {image: None for split in [*splits.values(), *assigned.values()] for image in split.images}
        classes = self._choose_classes(list(every_image), contents)
        splits = {name: self._in_order(split) for name, split in splits.items()}
        return Labels(classes, splits, {role: self._in_order(assigned[role]) for role in roles}, contents.problems)

    def _folder_of_yaml(self) -> Path:
        if self.root.suffix.lower() not in (".yaml", ".yml"):
            raise DetectorError(f"data.root must be a folder, a data.yaml or a COCO file, unlike {self.root}.")
        return self.root.parent

    def _read_lone_file(self, roles: Sequence[Role], pictures: bool) -> Contents:
        if "train" in roles:
            raise DetectorError(f"A lone COCO file can only be scored on. Set data.root to the folder of {self.root}.")
        parent = self.root.parent
        home = parent.parent if parent.name.lower() == "annotations" else parent
        return read_coco(Folder(home, scan=pictures), [self.root.relative_to(home).as_posix()])

    def _assign(self, finder: SplitFinder) -> dict[Role, Split]:
        train, scored = (
            None if names is None else Split.join([finder.named(name) for name in as_list(names)])
            for names in (self.train, self.eval)
        )
        if train and scored:
            return {"train": train, "eval": scored}
        if train:
            for name in ("test", "val"):
                if name in finder.splits and (rest := without(finder.splits[name], train)).images:
                    return {"train": train, "eval": rest}
            return hold_out(train, *self.holdout)
        if scored:
            others = [split for name, split in finder.splits.items() if name != "test"]
            return {
                "train": without(Split.join(others or [finder.named(EVERYTHING)]), scored),
                "eval": scored,
            }
        return assign_roles(finder.splits, finder.named(EVERYTHING), *self.holdout)

    def _choose_classes(self, images: list[LabelledImage], contents: Contents) -> list[str]:
        """Sorted by name, so that neither the format nor the order of ids in a file matters."""
        first_file = {entry[0]: image.label_file for image in reversed(images) for entry in image.objects}
        found = sorted({*first_file, *contents.declared_classes})
        spellings = defaultdict(list)
        for name in found:
            spellings[name.casefold()].append(name)
        for names in spellings.values():
            # Naming them all in data.classes says that they are meant to differ.
            if len(names) > 1 and (self.classes is None or 0 < len({*names} & {*self.classes}) < len(names)):
                files = [first_file.get(name, str(self.root)) for name in names]
                cause = f"the class '{names[0]}' differs only by case from '{names[1]}' in {files[1]}"
                contents.problems.append(Problem(files[0], cause))
        if self.classes is None:
            return found
        for name, count in Counter(self.classes).items():
            if count > 1:
                raise DetectorError(f"data.classes names '{name}' {count} times.")
            if name not in found:
                raise DetectorError(f"data.classes names '{name}', which {self.root} lacks. {suggest(name, found)}")
        if left_out := sorted({*first_file} - {*self.classes}):
            cause = f"objects of classes that data.classes does not name are left out: {', '.join(left_out)}"
            contents.problems.append(Problem(str(self.root), cause, "warning"))
            for image in images:
                image.objects = [entry for entry in image.objects if entry[0] in self.classes]
        return self.classes

    def _in_order(self, split: Split) -> Split:
        """Sorted by id. Pictures with one name in different folders go by their paths instead."""
        uses = Counter(image.id for image in split.images)
        images = [
            replace(image, id=image.path.removeprefix(f"{self.root}/")) if uses[image.id] > 1 and image.path else image
            for image in split.images
        ]
        return replace(split, images=sorted(images, key=lambda image: image.id))


def _unused_pictures(folder: Folder, contents: Contents, splits: list[Split]) -> list[Problem]:
    used = {image.path for split in splits for image in split.images}
    causes = {
        picture: "it is in no split" if picture in contents.images else "the picture has no annotation"
        for picture in folder.pictures
        if folder.path(picture) not in used
    }
    return [
        Problem(folder.path(picture), f"{cause}, so it is not used", "warning") for picture, cause in causes.items()
    ]
