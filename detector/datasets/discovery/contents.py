"""Every labelled image in a folder, whatever the format."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from detector.datasets.discovery.declarations import Declaration, class_names
from detector.datasets.discovery.folder import Folder, folder_of, split_in_name, split_of, stem_of, suffix_of
from detector.datasets.discovery.formats import LabelFiles
from detector.datasets.discovery.matching import ImageFinder, name_key, place_of
from detector.datasets.discovery.pairing import pair
from detector.datasets.formats.coco_json import NOT_CLASSES, read_coco_json
from detector.datasets.formats.cvat_xml import read_cvat_xml
from detector.datasets.formats.labelme_json import read_labelme_json
from detector.datasets.formats.voc_xml import read_voc_xml
from detector.datasets.formats.yolo_text import read_yolo_set
from detector.datasets.labels import LabelError, LabelledImage, Problem, Split
from detector.runtime.parallel import map_files

log = logging.getLogger(__name__)

_BACKGROUNDS = re.compile(r"(?i)(^|/)(backgrounds?|negatives?|bg)([-_ ]images)?$")  # A folder that needs no labels.


@dataclass
class Contents:
    finder: ImageFinder
    problems: list[Problem] = field(default_factory=list)
    # By the image's path in the folder. A label with no image is here under a path beside it, which does not exist.
    images: dict[str, LabelledImage] = field(default_factory=dict)
    # Where one file labels many images: each file's name and a split that it makes.
    file_splits: list[tuple[str, Split]] = field(default_factory=list)
    declared_classes: list[str] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)  # For YOLO: each class's id plus 1, as COCO counts.
    used_files: set[str] = field(default_factory=set)  # Lists and declarations that were followed.
    reasons: dict[str, str] = field(default_factory=dict)  # Why certain files were left out while reading.

    @property
    def folder(self) -> Folder:
        return self.finder.folder

    def read(
        self, format: str, label_files: LabelFiles, declaration: Declaration | None, given_names: list[str] | None
    ) -> None:
        """`given_names` stand for YOLO's class ids if the folder has none."""
        if format == "yolo":
            self._read_yolo(label_files, declaration, given_names)
        else:
            readers = {"voc": self._read_voc, "labelme": self._read_labelme, "cvat": self._read_cvat}
            readers.get(format, self.read_coco)(label_files.of(format))
        self._leave_out_unreadable()
        if declaration:
            self.used_files.add(self.folder.relative(str(declaration.path)))

    def _read_voc(self, files: Sequence[str]) -> None:
        path, images = self.folder.path, self._pair(files)
        columns = [*map(path, images)], [*map(stem_of, images.values())], [*map(path, images.values())]
        read = partial(read_voc_xml, rotate=not self.finder.legacy)
        self.images = dict(zip(images.values(), map_files(read, *columns), strict=True))

    def _read_labelme(self, files: Sequence[str]) -> None:
        path, images = self.folder.path, pair(self.finder, files, self.problems)
        taken = {*images.values()}
        for file, found in images.items():
            image = LabelledImage("", "", path(file))
            stated = read_labelme_json(image, self.problems)
            if not found and stated:
                named = self.folder.relative(self._locate(file, None, stated))
                found = None if named in taken else named
                taken.add(named)
            found = found or _missing_image(file)
            self.images[found] = replace(image, id=stem_of(found), path=path(found))

    def read_coco(self, files: Sequence[str]) -> None:
        for file in files:
            name = _split_of_file(file)
            locate = partial(self._locate, file, name)
            path, rotate = self.folder.root / file, not self.finder.legacy
            split = read_coco_json(path, name or stem_of(file), locate, self.problems, rotate)
            self.declared_classes += split.category_ids
            self._add_split(file, split)

    def _read_cvat(self, files: Sequence[str]) -> None:
        for file in files:
            own_name = _split_of_file(file)
            locate = partial(self._locate, file, own_name)
            subsets, classes = read_cvat_xml(self.folder.path(file), locate, self.problems)
            self.declared_classes += [name for name in classes if name and name.lower() not in NOT_CLASSES]
            for subset in subsets:
                name = split_of(subset.name) or own_name or subset.name or stem_of(file)
                self._add_split(file, replace(subset, name=name))

    def _read_yolo(self, label_files: LabelFiles, declaration: Declaration | None, given: list[str] | None) -> None:
        folder = self.folder
        names = class_names(folder, declaration, self.used_files, self.problems) or given
        if names is None:
            cause = "no data.yaml or classes.txt names the classes, so they go by their ids; data.classes can name them"
            self.problems.append(Problem(str(folder.root), cause, "warning"))
        self.declared_classes = [name for name in names or [] if name and name.lower() not in NOT_CLASSES]

        # A text file with no image is a label that lost it only if it stands among other labels.
        files = label_files.of("yolo")
        label_folders = {*map(folder_of, files)}
        pairs = self._pair(files + [file for file in label_files.stray_yolo if folder_of(file) in label_folders])
        for file, found in pairs.items():
            self.images[found] = LabelledImage(stem_of(found), folder.path(found), folder.path(file), in_fractions=True)
        keypoints = declaration is not None and "kpt_shape" in declaration.entries
        read_yolo_set(list(self.images.values()), names, keypoints, trust_polygons=self.finder.legacy)
        if names:
            self.category_ids = {name: id for id, name in enumerate(names, start=1)}
        else:
            self.category_ids = {name: int(name) + 1 for image in self.images.values() for name, *_ in image.objects}
        self._add_backgrounds(pairs, label_files)

    def _add_backgrounds(self, pairs: dict[str, str], label_files: LabelFiles) -> None:
        """In a YOLO set an image with no label file has no objects, unless its labels seem to be lost or elsewhere."""
        bare = [f for f in self.finder.images if f not in self.images and folder_of(f) not in self.folder.outputs]
        if not bare:
            return
        real = {*self.finder.images}
        labelled = Counter(folder_of(found) for found in pairs.values() if found in real)
        lost = {name_key(stem_of(file), True): file for file, found in pairs.items() if found not in real}
        twins = {found.rpartition(".")[0]: found for found in pairs.values() if found in real}
        foreign = {
            (place_of(folder_of(file)), stem_of(file)): file
            for format, files in label_files.certain.items()
            if format != "yolo"
            for file in files
        }

        def objection(file: str) -> str | None:
            place, no_labels = folder_of(file), "no image in its folder has a label file"
            if self.finder.legacy:
                return None if place in labelled or split_of(place) or "images" in place.lower() else no_labels
            if place not in labelled and not _BACKGROUNDS.search(place):
                return f"{no_labels} (an empty one would mark a background)"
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
        unreadable = {file for file in self.finder.images if suffix_of(file) not in self.finder.readable}
        for file in unreadable:
            self.reasons[file] = f"images of its type are not read ({suffix_of(file)}; convert it to JPEG or PNG)"
            if (image := self.images.pop(file, None)) and not self.file_splits:
                self.reasons[self.folder.relative(image.label_file)] = self.reasons[file]
        paths = {*map(self.folder.path, unreadable)}
        for _, split in self.file_splits if paths else []:
            split.images = [image for image in split.images if image.path not in paths]

    def _pair(self, files: Sequence[str]) -> dict[str, str]:
        images = pair(self.finder, files, self.problems)
        return {file: images[file] or _missing_image(file) for file in files if file in images}

    def _locate(self, file: str, split: str | None, name: str, subset: str = "") -> str:
        """The path of the image that a file calls `name`. For a missing one, a path that will be reported."""
        folder, found = self.folder, None
        try:
            found = self.finder.locate(name, f"{folder_of(file)}/{subset}".strip("/"), split_of(subset) or split)
        except LabelError as error:
            self.problems.append(Problem(folder.path(file), f"{error} (the image '{name}')"))
        return folder.path(found or f"{folder_of(file)}/{name}".lstrip("/"))

    def _add_split(self, file: str, split: Split) -> None:
        folder = self.folder
        images = {folder.relative(image.path): image for image in split.images}
        if len(images) < len(split.images):
            twice = next(image for image in split.images if images[folder.relative(image.path)] is not image)
            self.problems.append(Problem(folder.path(file), f"two of its images are the same file: {twice.path}"))
        self.images |= images
        self.file_splits.append((file, split))


def _split_of_file(file: str) -> str | None:
    return split_in_name(stem_of(file)) or split_of(folder_of(file))


def _missing_image(label_file: str) -> str:
    return f"{label_file.rpartition('.')[0]}.jpg"
