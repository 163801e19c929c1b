"""Every labelled image in a folder, whatever the format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from detector.data.discovery.declarations import Declaration, class_names
from detector.data.discovery.folder import folder_of, split_in_name, split_of, stem_of, suffix_of
from detector.data.discovery.formats import LabelFiles
from detector.data.discovery.matching import ImageFinder, lenient_name, pair
from detector.data.labels import LabelError, LabelledImage, Problem, Split
from detector.data.readers.coco_json import NOT_CLASSES, read_coco_json
from detector.data.readers.cvat_xml import read_cvat_xml
from detector.data.readers.labelme_json import read_labelme_json
from detector.data.readers.voc_xml import read_voc_xml
from detector.data.readers.yolo_text import read_yolo_text
from detector.runtime.parallel import map_files


@dataclass
class Contents:
    finder: ImageFinder
    problems: list[Problem]
    # By the image's path in the folder. A label with no image is here under a path beside it, which does not exist.
    images: dict[str, LabelledImage] = field(default_factory=dict)
    # Where one file labels many images: each file's name and a split that it makes.
    file_splits: list[tuple[str, Split]] = field(default_factory=list)
    declared_classes: list[str] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)  # For YOLO: each class's id plus 1, as COCO counts.
    used_files: set[str] = field(default_factory=set)  # Lists and declarations that were followed.
    reasons: dict[str, str] = field(default_factory=dict)  # Why certain files were left out while reading.

    def read_voc(self, files: Sequence[str]) -> None:
        path, images = self.finder.folder.path, self._pair(files)
        columns = [*map(path, images)], [*map(stem_of, images.values())], [*map(path, images.values())]
        self.images = dict(zip(images.values(), map_files(read_voc_xml, *columns), strict=True))

    def read_labelme(self, files: Sequence[str]) -> None:
        path, images = self.finder.folder.path, pair(self.finder, files, self.problems)
        taken = {*images.values()}
        for file, found in images.items():
            image = LabelledImage("", "", path(file))
            stated = read_labelme_json(image, self.problems)
            if not found and stated:
                named = self.finder.folder.relative(self._locate(file, None, stated))
                found = None if named in taken else named
                taken.add(named)
            found = found or _missing_image(file)
            self.images[found] = replace(image, id=stem_of(found), path=path(found))

    def read_coco(self, files: Sequence[str]) -> None:
        for file in files:
            name = split_in_name(stem_of(file)) or split_of(folder_of(file))
            locate = partial(self._locate, file, name)
            split = read_coco_json(self.finder.folder.root / file, name or stem_of(file), locate, self.problems)
            self.declared_classes += split.category_ids
            self._add_split(file, split)

    def read_cvat(self, files: Sequence[str]) -> None:
        for file in files:
            own_name = split_in_name(stem_of(file)) or split_of(folder_of(file))

            def locate(subset: str, name: str, file: str = file, own_name: str | None = own_name) -> str:
                return self._locate(file, split_of(subset) or own_name, name, subset)

            subsets, classes = read_cvat_xml(self.finder.folder.path(file), locate, self.problems)
            self.declared_classes += [name for name in classes if name and name.lower() not in NOT_CLASSES]
            for subset in subsets:
                self._add_split(
                    file, replace(subset, name=split_of(subset.name) or own_name or subset.name or stem_of(file))
                )

    def read_yolo(
        self, label_files: LabelFiles, declaration: Declaration | None, given_names: list[str] | None, strict: bool
    ) -> None:
        """`given_names` name the class ids if the folder does not.

        An image with no label file has no objects. If `strict`, that holds only in a folder where others have labels.
        """
        folder = self.finder.folder
        names = class_names(folder, declaration, self.used_files) or given_names
        keypoints = declaration is not None and "kpt_shape" in declaration.entries
        if names is None:
            cause = "no data.yaml or classes.txt names the classes, so they go by their ids; data.classes can name them"
            self.problems.append(Problem(str(folder.root), cause, "warning"))
        self.declared_classes = [name for name in names or [] if name and name.lower() not in NOT_CLASSES]

        # A text file with no image is a label that lost it only if it stands among other labels.
        files = label_files.of("yolo")
        label_folders = {*map(folder_of, files)}
        images = self._pair(files + [file for file in label_files.stray_yolo if folder_of(file) in label_folders])
        for file, found in images.items():
            image = self.images[found] = LabelledImage(
                stem_of(found), folder.path(found), folder.path(file), None, True
            )
            read_yolo_text(image, names, keypoints)
        if names:
            self.category_ids = {name: id for id, name in enumerate(names, start=1)}
        else:
            self.category_ids = {name: int(name) + 1 for image in self.images.values() for name, *_ in image.objects}

        real = {*self.finder.images}
        labelled_folders = {folder_of(found) for found in images.values() if found in real}
        lost = {lenient_name(stem_of(file)): file for file, found in images.items() if found not in real}
        for found in self.finder.images:
            if found in self.images or (place := folder_of(found)) in folder.outputs:
                continue
            if strict and place not in labelled_folders:
                self.reasons[found] = "no image in its folder has a label file (an empty one would mark a background)"
            elif strict and lost and (label := lost.get(lenient_name(stem_of(found)))):
                self.reasons[found] = f"it has no label file, but one with no image has its name ({label})"
            elif place in labelled_folders or split_of(place) or "images" in place.lower():
                self.images[found] = LabelledImage(stem_of(found), folder.path(found), folder.path(found), None, True)
                if lost or place not in labelled_folders:  # Then it is less sure that the user meant it so.
                    cause = "the image has no label file, so it is taken to have no objects"
                    self.problems.append(Problem(folder.path(found), cause, "warning"))

    def leave_out_unreadable(self) -> None:
        """Removes the images whose type is not read, which the accounting then names."""
        unreadable = {file for file in self.finder.images if suffix_of(file) not in self.finder.readable}
        for file in unreadable:
            self.reasons[file] = f"images of its type are not read ({suffix_of(file)}; convert it to JPEG or PNG)"
            if (image := self.images.pop(file, None)) and not self.file_splits:
                self.reasons[self.finder.folder.relative(image.label_file)] = self.reasons[file]
        paths = {*map(self.finder.folder.path, unreadable)}
        for _, split in self.file_splits if paths else []:
            split.images = [image for image in split.images if image.path not in paths]

    def _pair(self, files: Sequence[str]) -> dict[str, str]:
        images = pair(self.finder, files, self.problems)
        return {file: images[file] or _missing_image(file) for file in files if file in images}

    def _locate(self, file: str, split: str | None, name: str, subset: str = "") -> str:
        """The path of the image that a file calls `name`. For a missing one, a path that will be reported."""
        folder, found = self.finder.folder, None
        try:
            found = self.finder.locate(name, f"{folder_of(file)}/{subset}".strip("/"), split)
        except LabelError as error:
            self.problems.append(Problem(folder.path(file), f"{error} (the image '{name}')"))
        return folder.path(found or f"{folder_of(file)}/{name}".lstrip("/"))

    def _add_split(self, file: str, split: Split) -> None:
        folder = self.finder.folder
        images = {folder.relative(image.path): image for image in split.images}
        if len(images) < len(split.images):
            twice = next(image for image in split.images if images[folder.relative(image.path)] is not image)
            self.problems.append(Problem(folder.path(file), f"two of its images are the same file: {twice.path}"))
        self.images |= images
        self.file_splits.append((file, split))


def _missing_image(label_file: str) -> str:
    return f"{label_file.rpartition('.')[0]}.jpg"


def merge(splits: Sequence[Split]) -> Split:
    """Joins splits whose files may label the same images. That is a fault unless they label different classes."""
    joined = Split.join(splits)
    if len(joined.images) == sum(len(split.images) for split in splits):
        return _with_distinct_ids(joined)
    classes: dict[str, set[str]] = {}
    for split in splits:
        for image in split.images:
            classes.setdefault(image.label_file, set()).update(entry[0] for entry in image.objects)
    versions: dict[str, list[tuple[str, LabelledImage]]] = {}
    for split in splits:
        for image in split.images:
            versions.setdefault(image.path or image.id, []).append((split.name, image))
    joined.images = [_merge_versions(found, classes) for found in versions.values()]
    return _with_distinct_ids(joined)


def _merge_versions(versions: list[tuple[str, LabelledImage]], classes: dict[str, set[str]]) -> LabelledImage:
    merged, kept = versions[0][1], versions[:1]
    for name, image in versions[1:]:
        # Differently named splits, such as train and trainval, are meant to repeat each other.
        if any(image is other or (name != own and image.objects == other.objects) for own, other in kept):
            continue
        faults = merged.faults + image.faults
        if rivals := [other for _, other in kept if classes[other.label_file] & classes[image.label_file]]:
            files = f"{rivals[0].label_file} and {image.label_file}"
            faults.append(
                f"two files label the same classes in the same images: {files}. "
                "Remove one, or name the one to use, as in data.train=FILE"
            )
        coco_id = merged.coco_id if merged.coco_id == image.coco_id else None
        merged = replace(merged, objects=merged.objects + image.objects, faults=faults, coco_id=coco_id)
        merged.merged_files += (image.label_file, *image.merged_files)
        kept.append((name, image))
    return merged


def _with_distinct_ids(split: Split) -> Split:
    """Files that each number their classes from 1 leave the joined split with no ids of its own."""
    return split if len({*split.category_ids.values()}) == len(split.category_ids) else replace(split, category_ids={})
