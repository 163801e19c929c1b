"""What a YOLO set says of itself, in a data.yaml, in Darknet's obj.data or in a list of classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.data.discovery.folder import SPLIT_WORDS, Folder, split_of, stem_of
from detector.data.discovery.formats import CLASS_FILE_STEMS, format_of
from detector.data.labels import LabelError, Problem, as_list
from detector.data.readers.yolo_text import read_class_names, read_darknet_data, read_data_yaml
from detector.errors import DetectorError

SUFFIXES = (".yaml", ".yml", ".data")
_USUAL_STEMS = ("data", "dataset")


@dataclass
class Declaration:
    path: Path
    entries: dict[str, Any]

    @staticmethod
    def read(path: Path) -> "Declaration":
        try:
            return Declaration(path, (read_darknet_data if path.suffix.lower() == ".data" else read_data_yaml)(path))
        except LabelError as error:
            raise DetectorError(f"{path}: {error}.") from None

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

    def home(self) -> Path:
        """The folder that it points to, for one that is kept apart from the data."""
        first = next((places[0] for places in self.splits().values()), "")
        return (self.path.parent / Path(self._stated_home()).expanduser() / ("../" * first.count("../"))).resolve()

    def resolve(self, place: str, root: Path) -> Path | None:
        """Such paths are often another machine's, or start with a stray `../`: the longest tail that exists counts."""
        parts = [part for part in place.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        here = self.path.parent
        bases = [here, root, here / self._stated_home().rpartition("/")[2].strip(".")]
        for start in range(len(parts) or 1):
            for path in (base.joinpath(*parts[start:]) for base in bases if base.is_relative_to(root)):
                # A bare `images` left over from `../test/images` would be some other split's.
                same_split = split_of("/".join(parts[start:])) == split_of("/".join(parts[-2:]))
                if path.is_file() or (path.is_dir() and same_split):
                    return path
        return None

    def _stated_home(self) -> str:
        return str(self.entries.get("path") or "").replace("\\", "/").rstrip("/")


def find_declaration(folder: Folder, problems: list[Problem], strict: bool) -> Declaration | None:
    """The YAML file nearest the root, or else Darknet's. If `strict`, rivals and broken files are refused."""

    def rank(file: str) -> tuple[bool, int, bool, bool]:
        return file.lower().endswith(".data"), file.count("/"), stem_of(file) != "data", stem_of(file) != "dataset"

    chosen: tuple[str, Declaration] | None = None
    for file in sorted((file for suffix in SUFFIXES[: 3 if strict else 2] for file in folder.files[suffix]), key=rank):
        is_rival = chosen is not None and rank(file) == rank(chosen[0])
        try:
            found = Declaration.read(folder.root / file)
        except DetectorError:
            if rank(file)[0]:
                continue  # Many kinds of binary file are called .data.
            if (not chosen or is_rival) and (strict or stem_of(file) in _USUAL_STEMS):
                raise
            problems.append(Problem(folder.path(file), "the YAML is broken, and is not used", "warning"))
            continue
        if "names" not in found.entries and not (strict and "train" in found.splits() and _names_places(found)):
            continue
        if not chosen:
            chosen = file, found
        elif found.entries != chosen[1].entries or found.path.parent != chosen[1].path.parent:
            if strict and is_rival:
                raise DetectorError(
                    f"{chosen[1].path} and {found.path} both describe the data. Set data.root to the one to use."
                )
            cause = f"another file describes the data, so this one is not used: {chosen[0]}. data.root can name either"
            problems.append(Problem(folder.path(file), cause, "warning"))
    return chosen[1] if chosen else None


def _names_places(declaration: Declaration) -> bool:
    """A trainer's settings have a `train` too, but there it is a section or a switch."""
    values = [value for key, value in declaration.entries.items() if key.lower() in SPLIT_WORDS]
    return not any(isinstance(value, dict) or str(value).lower() in ("true", "false") for value in values)


def class_names(folder: Folder, declaration: Declaration | None, used_files: set[str]) -> list[str] | None:
    """The name of each class id: from the declaration, or else from lists such as classes.txt, which must agree."""
    paths = []
    if declaration and (stated := declaration.entries.get("names")) is not None:
        listed = declaration.resolve(stated, folder.root) if isinstance(stated, str) and stated else None
        paths = [listed] if listed and listed.is_file() else [] if declaration.is_darknet else [declaration.path]
    if not paths:
        texts = [f for f in folder.files[".txt"] if stem_of(f) in CLASS_FILE_STEMS and not format_of(folder, f)]
        paths = [folder.root / file for file in texts + folder.files[".names"] + folder.files[".labels"]]
    lists = {}
    for path in paths:
        try:
            lists[path] = read_class_names(path)
        except LabelError as error:
            raise DetectorError(f"{path}: {error}.") from None
        used_files.add(folder.relative(str(path)))
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise DetectorError(f"{path} and {longest} disagree on which class each id is.")
    return lists[longest]
