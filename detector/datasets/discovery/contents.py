"""Every labelled image in a folder, whatever the format."""

import logging
import re
from collections import Counter
from dataclasses import replace
from functools import partial

from detector.datasets.discovery.declarations import Declaration, class_names
from detector.datasets.discovery.folder import Folder, folder_of, split_in_name, split_of, stem_of, suffix_of
from detector.datasets.discovery.formats import LabelFiles
from detector.datasets.discovery.matching import ImageFinder, name_key, pair, place_of
from detector.datasets.discovery.merging import per_image_copies
from detector.datasets.formats.interface import FilePerImage, FilePerSet, Legend, Readable
from detector.datasets.labels import LabelError, LabelledImage, Problem, Split, real_classes
from detector.images import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

_BACKGROUNDS = re.compile(r"(?i)(^|/)(backgrounds?|negatives?|bg)([-_ ]images)?$")  # A folder that needs no labels.


class Contents:
    def __init__(self, folder: Folder) -> None:
        self.folder, self.finder = folder, ImageFinder(folder)
        self.problems: list[Problem] = []
        # By the image's path in the folder. A label with no image is under a path beside it, which does not exist.
        self.images: dict[str, LabelledImage] = {}
        # Where one file labels many images: each file's name and a split that it makes.
        self.file_splits: list[tuple[str, Split]] = []
        self.declared_classes: list[str] = []
        self.category_ids: dict[str, int] = {}  # Of numbered classes: each id plus 1, as COCO counts.
        self.used_files: set[str] = set()  # Lists and declarations that were followed.
        self.reasons: dict[str, str] = {}  # Why certain files were left out while reading.

    def read(self, format: Readable, files: LabelFiles, declaration: Declaration | None, names: list[str]) -> None:
        """The `names` stand for numbered classes if the folder does not name them."""
        if isinstance(format, FilePerSet):
            self._read_sets(format, files.of(format.name))
        else:
            legend = self._legend(declaration, names) if format.numbers_classes else Legend()
            self._read_each(format, files, legend)
        self._leave_out_unreadable()
        if declaration:
            self.used_files.add(self.folder.relative(str(declaration.path)))

    def read_set(self, format: FilePerSet, file: str) -> list[str]:
        """Returns the classes that the file declares."""
        path, own_name = self.folder.path(file), split_in_name(stem_of(file)) or split_of(folder_of(file))
        try:
            subsets, classes = format.read(path, partial(self._locate, file, own_name), self.problems)
        except LabelError as error:
            self.problems.append(Problem(path, str(error)))
            subsets, classes = [Split("", [])], []
        self.declared_classes += classes
        for subset in subsets:
            name = split_of(subset.name) or own_name or subset.name or stem_of(file)
            images = {self.folder.relative(image.path): image for image in subset.images}
            if twice := [i for i in subset.images if images[self.folder.relative(i.path)] is not i]:
                self.problems.append(Problem(path, f"two of its images are the same file: {twice[0].path}"))
            self.images |= images
            self.file_splits.append((file, replace(subset, name=name)))
        return classes

    def _read_sets(self, format: FilePerSet, files: list[str]) -> None:
        classes = {file: self.read_set(format, file) for file in files}
        copies = {*per_image_copies(self.file_splits)}
        self.reasons |= dict.fromkeys(copies, "it repeats the boxes of a file that labels many images")
        self.file_splits = [(file, split) for file, split in self.file_splits if file not in copies]
        self.declared_classes = [name for file in files if file not in copies for name in classes[file]]

    def _legend(self, declaration: Declaration | None, given_names: list[str]) -> Legend:
        names = class_names(self.folder, declaration, self.used_files, self.problems) or given_names
        if not names:
            cause = "no data.yaml or classes.txt names the classes, so they go by their ids; data.classes can name them"
            self.problems.append(Problem(str(self.folder.root), cause, "warning"))
        self.declared_classes = real_classes(names)
        return Legend(names or None, declaration.has_keypoints() if declaration else None)

    def _read_each(self, format: FilePerImage, label_files: LabelFiles, legend: Legend) -> None:
        # A stray file is a label that lost its image only if it stands among other labels.
        path, files = self.folder.path, label_files.of(format.name)
        label_folders = {*map(folder_of, files)}
        files += [file for file in label_files.stray[format.name] if folder_of(file) in label_folders]
        pairs = pair(self.finder, files, self.problems)
        present = {*self.folder.images}
        for file in [file for file, found in pairs.items() if found not in present]:
            stated = format.stated_image(path(file))
            if stated and (named := self.folder.relative(self._locate(file, None, stated, ""))) not in pairs.values():
                pairs[file] = named
        unread = [LabelledImage(stem_of(found), path(found), path(file)) for file, found in pairs.items()]
        self.images = dict(zip(pairs.values(), format.read(unread, legend, self.problems), strict=True))
        if legend.names:
            self.category_ids = {name: id for id, name in enumerate(legend.names, start=1)}
        elif format.numbers_classes:
            self.category_ids = {name: int(name) + 1 for image in self.images.values() for name, *_ in image.objects}
        if format.omits_empty_files:
            self._add_backgrounds(format, pairs, label_files)

    def _add_backgrounds(self, format: FilePerImage, pairs: dict[str, str], label_files: LabelFiles) -> None:
        """An image with no label file has no objects, unless its labels seem to be lost or elsewhere."""
        bare = [f for f in self.finder.images if f not in self.images and folder_of(f) not in self.folder.outputs]
        real = {*self.finder.images}
        labelled = Counter(folder_of(found) for found in pairs.values() if found in real)
        lost = {name_key(stem_of(file), True): file for file, found in pairs.items() if found not in real}
        twins = {found.rpartition(".")[0]: found for found in pairs.values() if found in real}
        foreign = {
            (place_of(folder_of(file)), stem_of(file)): file
            for name, files in label_files.certain.items()
            if name != format.name
            for file in files
        }

        def objection(file: str) -> str | None:
            place = folder_of(file)
            if place not in labelled and not _BACKGROUNDS.search(place):
                return "no image in its folder has a label file (an empty one would mark a background)"
            if label := lost.get(name_key(stem_of(file), True)):
                return f"it has no label file, but one with no image has its name ({label})"
            if label := foreign.get((place_of(place), stem_of(file))):
                return f"its labels are in another format ({label})"
            if twin := twins.get(file.rpartition(".")[0]):
                return f"the label file of its name goes with another image ({twin})"
            return None

        self.reasons |= {file: reason for file in bare if (reason := objection(file))}
        backgrounds = [file for file in bare if file not in self.reasons]
        counts = Counter(map(folder_of, backgrounds))
        for file in backgrounds:
            path = self.folder.path(file)
            self.images[file] = LabelledImage(stem_of(file), path, path, in_fractions=True)
            if lost or counts[folder_of(file)] > labelled[folder_of(file)]:  # Then it is less likely to be meant.
                cause = "the image has no label file, so it is taken to have no objects"
                self.problems.append(Problem(path, cause, "warning"))
        if backgrounds:
            log.info("Images with no label file, which count as backgrounds: %d", len(backgrounds))

    def _leave_out_unreadable(self) -> None:
        """Removes the images whose type is not read, which the accounting then names."""
        unreadable = {file for file in self.finder.images if suffix_of(file) not in IMAGE_SUFFIXES}
        for file in unreadable:
            self.reasons[file] = f"images of its type are not read ({suffix_of(file)}; convert it to JPEG or PNG)"
            if (image := self.images.pop(file, None)) and not self.file_splits:
                self.reasons[self.folder.relative(image.label_file)] = self.reasons[file]
        paths = {*map(self.folder.path, unreadable)}
        for _, split in self.file_splits:
            split.images = [image for image in split.images if image.path not in paths]

    def _locate(self, file: str, split: str | None, name: str, subset: str) -> str:
        """The path of the image that a file calls `name`. For a missing one, a path that will be reported."""
        folder, found = self.folder, None
        try:
            found = self.finder.locate(name, f"{folder_of(file)}/{subset}".strip("/"), split_of(subset) or split)
        except LabelError as error:
            self.problems.append(Problem(folder.path(file), f"{error} (the image '{name}')"))
        return folder.path(found or f"{folder_of(file)}/{name}".lstrip("/"))
