"""What a YOLO set says of itself, in a data.yaml, in Darknet's obj.data or in a list of classes."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detector.datasets.discovery.folder import SPLIT_WORDS, Folder, folder_of, split_of, stem_of, suffix_of
from detector.datasets.discovery.formats import CLASS_FILE_STEMS, LabelFiles, format_of
from detector.datasets.discovery.matching import ImageFinder
from detector.datasets.formats.yolo_text import read_class_names, read_darknet_data, read_data_yaml
from detector.datasets.labels import LabelError, Problem, as_list, read_text, reading
from detector.errors import DetectorError

SUFFIXES = (".yaml", ".yml", ".data")
USUAL_STEMS = ("data", "dataset")
_IMAGE_FOLDERS = ("images", "JPEGImages")
_TASK_HAS_KEYPOINTS = {"pose": True, "segment": False, "obb": False}
_SETTING = re.compile(r"(?i)true|false|0?\.\d+")


@dataclass
class Declaration:
    path: Path
    entries: dict[str, Any]

    @staticmethod
    def read(path: Path, must_describe_data: bool) -> "Declaration":
        reader = read_darknet_data if path.suffix.lower() == ".data" else read_data_yaml
        with reading(path):
            found = Declaration(path, reader(path))
        if must_describe_data and not found.describes_data():
            raise DetectorError(f"{path} names no splits and no classes. It needs lines such as `train: images`.")
        return found

    @property
    def is_darknet(self) -> bool:
        return self.path.suffix.lower() == ".data"

    def splits(self) -> dict[str, list[str]]:
        """The folders or lists of each split, as they are written."""
        return {
            SPLIT_WORDS[key.lower()]: [place.replace("\\", "/") for place in as_list(places)]
            for key, places in self.entries.items()
            if key.lower() in SPLIT_WORDS and places and places not in ("null", "~", "None")
        }

    def class_file(self, root: Path) -> Path | None:
        """The file that holds the classes' names: a list that it points to, or else itself."""
        stated = self.entries.get("names")
        if isinstance(stated, str) and stated and (listed := self.resolve(stated, root)) and listed.is_file():
            return listed
        return None if stated is None or self.is_darknet else self.path

    def describes_data(self) -> bool:
        """A trainer's settings have a `train` too, but there it is a section, a switch or a share."""
        values = [value for key, value in self.entries.items() if key.lower() in SPLIT_WORDS]
        are_settings = any(isinstance(value, dict) or _SETTING.fullmatch(str(value)) for value in values)
        return "names" in self.entries or (bool(self.splits()) and not are_settings)

    def has_keypoints(self) -> bool | None:
        """Whether long rows are boxes with keypoints, or polygons. None if it does not say."""
        return "kpt_shape" in self.entries or _TASK_HAS_KEYPOINTS.get(str(self.entries.get("task")).lower())

    def home(self) -> Path:
        """The folder that holds the data: its own, unless it is kept apart from the data and points there."""
        here = self.path.parent
        folders = [folder for place in self._places for folder in self._folders_of(place)]
        if all(folder.is_relative_to(here) for folder in folders):
            return here
        # A copy of a set still points to the original. But YOLOv5's data/images has sample pictures and no labels.
        own = self.resolve(self._places[0], here)
        if own and own.is_relative_to(here) and LabelFiles(ImageFinder(Folder(here))).certain:
            return here
        common = Path(os.path.commonpath(folders))
        # The labels stand beside the folder that is called `images`.
        return next((path.parent for path in (common, *common.parents[:2]) if path.name in _IMAGE_FOLDERS), common)

    def resolve(self, place: str, root: Path) -> Path | None:
        """Such paths are often another machine's, or start with a stray `../`: the longest tail that exists counts."""
        if (stated := self._as_stated(place)).is_relative_to(root) and stated.exists():
            return stated
        parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        here = self.path.parent
        bases = [here, root, here / self._stated_home().rpartition("/")[2].strip(".")]
        for start in range(len(parts) or 1):
            for path in (base.joinpath(*parts[start:]) for base in bases if base.is_relative_to(root)):
                # A bare `images` left over from `../test/images` would be some other split's.
                same_split = split_of("/".join(parts[start:])) == split_of("/".join(parts[-2:]))
                if path.is_file() or (path.is_dir() and same_split):
                    return path
        return stated if stated.is_file() else None  # A list may be kept apart from the data too.

    @cached_property
    def _places(self) -> list[str]:
        return [place for places in self.splits().values() for place in places]

    @cached_property
    def _origin(self) -> Path:
        """Where its paths start: in its own folder, in the project's as in YOLOv5, or in Ultralytics' `datasets`."""
        here = self.path.parent
        origins = [here, here.parent, here.parent.parent]
        origins += [origin / "datasets" for origin in origins if self._stated_home()]
        return max(origins, key=lambda origin: any(self._as_stated(place, origin).exists() for place in self._places))

    def _folders_of(self, place: str) -> list[Path]:
        """The folders that a split's images are in, going by its path as it is written."""
        if not (path := self._as_stated(place)).is_file():
            return [path] if path.exists() else []
        start = path.parent if Path(place).is_absolute() else self._as_stated("../" * place.count("../"))
        with reading(path):
            lines = read_text(path).replace("\\", "/").splitlines()
        listed = []
        for folder in {folder_of(line.strip()) for line in lines} - {""}:
            paths = (Path(os.path.normpath(base / folder)) for base in (path.parent, start, *self.path.parents[:2]))
            listed += [path for path in paths if path.is_dir()][:1]
        # A project's folder holds much besides the data.
        is_in_start = start != self.path.parent.parent and all(folder.is_relative_to(start) for folder in listed)
        return [start] if is_in_start or not listed else listed

    def _as_stated(self, place: str, origin: Path | None = None) -> Path:
        parts = map(os.path.expanduser, (self._stated_home(), place))
        return Path(os.path.normpath((origin or self._origin).joinpath(*parts)))

    def _stated_home(self) -> str:
        return str(self.entries.get("path") or "").replace("\\", "/").rstrip("/")


def find_declaration(folder: Folder, problems: list[Problem]) -> Declaration | None:
    """The YAML file nearest the root, or else Darknet's. Rivals and broken files are refused."""

    def rank(file: str) -> tuple[bool, int, bool, bool]:
        return file.lower().endswith(".data"), file.count("/"), stem_of(file) != "data", stem_of(file) != "dataset"

    files = sorted((file for suffix in SUFFIXES for file in folder.files[suffix]), key=rank)
    chosen, chosen_file = None, ""
    for file in files:
        in_the_running = not chosen or rank(file) == rank(chosen_file)
        try:
            found = Declaration.read(folder.root / file, must_describe_data=stem_of(file) in USUAL_STEMS)
        except DetectorError:
            if suffix_of(file) == ".data":
                continue  # Many kinds of binary file are called .data.
            if in_the_running:
                raise
            problems.append(Problem(folder.path(file), "the YAML is broken, and is not used", "warning"))
            continue
        if not found.describes_data():
            continue
        if not chosen:
            chosen, chosen_file = found, file
        elif found.entries != chosen.entries or found.path.parent != chosen.path.parent:
            if in_the_running:
                raise DetectorError(f"{chosen.path} and {found.path} both describe the data. Set data.root to either.")
            cause = f"it is not used, as another file describes the data: {chosen_file}. data.root can name either"
            problems.append(Problem(folder.path(file), cause, "warning"))
    return chosen


def class_lists(folder: Folder) -> list[str]:
    texts = [file for file in folder.files[".txt"] if stem_of(file) in CLASS_FILE_STEMS and not format_of(folder, file)]
    return texts + folder.files[".names"] + folder.files[".labels"]


def class_names(
    folder: Folder, declaration: Declaration | None, used_files: set[str], problems: list[Problem]
) -> list[str] | None:
    """The name of each class id: from the declaration, or else from lists such as classes.txt, which must agree."""
    lists = [folder.root / file for file in class_lists(folder)]
    declared = declaration.class_file(folder.root) if declaration else None
    names = {}
    for path in [declared, *lists] if declared else lists:
        try:
            names[path] = read_class_names(path)
        except LabelError as error:
            if not declared or path == declared:
                raise DetectorError(f"{path}: {error}.") from None
    if not names:
        return None
    chosen = declared or max(names, key=lambda path: len(names[path]))
    for path, own in names.items():
        if all(map(str.__eq__, own, names[chosen])):
            used_files.add(folder.relative(str(path)))
        elif declared:
            cause = f"it is not used, and disagrees on which class each id is with the file that is: {chosen}"
            problems.append(Problem(str(path), cause, "warning"))
        else:
            raise DetectorError(f"{path} and {chosen} disagree on which class each id is.")
    count = str(declaration.entries.get("nc", "")) if declaration else ""
    if count.isdecimal() and int(count) != len(names[chosen]):
        cause = f"nc is not the number of names: it is {count}, and there are {len(names[chosen])}"
        problems.append(Problem(str(chosen), cause, "warning"))
    return names[chosen]
