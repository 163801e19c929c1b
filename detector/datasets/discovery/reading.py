"""Reading one entry of `data.root`, in its own format and with its own splits."""

import logging
from contextlib import suppress
from pathlib import Path

from detector.datasets.checks import shared_images
from detector.datasets.discovery.accounting import account
from detector.datasets.discovery.contents import Contents
from detector.datasets.discovery.declarations import Declaration, find_declaration
from detector.datasets.discovery.folder import Folder
from detector.datasets.discovery.formats import LabelFiles
from detector.datasets.discovery.roles import Divider, assign_roles
from detector.datasets.discovery.splits import EVERYTHING, SplitFinder
from detector.datasets.labels import Labels, Role
from detector.datasets.zips import is_zip, unpacked
from detector.errors import DetectorError

log = logging.getLogger(__name__)


class DataFolder:
    def __init__(self, root: Path, format: str | None, class_names: list[str]) -> None:
        """`class_names` stand for numbered classes if the folder does not name them."""
        # 1. List every file.
        home, declaration = _home_of(root)
        self.contents = contents = Contents(Folder(home, complete=True))
        self.files = files = LabelFiles(contents.finder)

        # 2. Read the labels, each with its image.
        numbered = files.numbered()
        self.format = files.choose_format(format or (numbered[0] if declaration and numbered else None))
        log.info("Reading %s as %s", home, self.format.title)
        if self.format.numbers_classes:
            declaration = declaration or find_declaration(contents.folder, contents.problems)
        contents.read(self.format, files, declaration, class_names)

        # 3. Find the splits.
        self.finder = SplitFinder(contents, declaration, {file for name in numbered for file in files.of(name)})

    def labels(self, names: dict[Role, list[str]], divide: Divider, for_training: bool) -> Labels:
        """Gives the splits their roles, and a reason for each file that is left. Its classes are the declared ones."""
        contents, roles = self.contents, assign_roles(self.finder, names, divide)
        splits = self.finder.splits or {EVERYTHING: self.finder.everything}
        # Some tools need a val split, and so are given one folder under two names.
        if for_training and len({frozenset(split.paths()) for split in splits.values()}) > 1:
            listed = {name: [(image.path,) * 2 for image in s.images if image.path] for name, s in splits.items()}
            contents.problems += shared_images(listed)
        unused = account(contents, self.files, self.format, list(roles.values()))
        return Labels(contents.declared_classes, splits, roles, contents.problems, contents.folder.root, unused)


def image_files(root: Path) -> list[str]:
    """Every image of the data set that has this `data.root`, labelled or not. There are none if it is gone."""
    with suppress(DetectorError, OSError):
        folder = Folder(_home_of(root)[0])
        return [*map(folder.path, sorted(folder.images))]
    return []


def _home_of(root: Path) -> tuple[Path, Declaration | None]:
    """The folder that a `data.root` stands for, and the declaration, if it names one."""
    if is_zip(root):
        return unpacked(root), None
    if root.is_dir():
        return root, None
    declaration = Declaration.read(root, must_describe_data=True)
    return declaration.home(), declaration
