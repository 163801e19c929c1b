"""Recognising a folder's label format, and reading every labelled picture in it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from detector.data.discovery.folder import SPLIT_WORDS, Folder, folder_of, nearest, split_of, stem_of
from detector.data.labels import LabelError, LabelledImage, Problem, Split
from detector.data.readers.coco_json import NOT_CLASSES, read_coco_json
from detector.data.readers.voc_xml import read_voc_xml
from detector.data.readers.yolo_text import read_class_names, read_data_yaml, read_yolo_text
from detector.errors import DetectorError
from detector.runtime.parallel import map_files

_CLASS_FILE_STEMS = ("classes", "labels", "_classes", "names")
_NOT_LABEL_STEMS = re.compile(
    rf"(?i)readme.*|licen[sc]e.*|labelmap|default|{'|'.join([*_CLASS_FILE_STEMS, *SPLIT_WORDS])}"
)
_COCO_KEY = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_COCO_NAME = re.compile(r"(?i)instances_.*|.*\.coco")


@dataclass
class Contents:
    images: dict[str, LabelledImage] = field(default_factory=dict)  # By the picture's path in the folder.
    declared_classes: list[str] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)  # For YOLO: each class's id plus 1, as COCO counts.
    splits: dict[str, Split] = field(default_factory=dict)  # Those that the label files themselves make.
    problems: list[Problem] = field(default_factory=list)


def detect_format(folder: Folder) -> str:
    found = {name: files[0] for name, find in _FINDERS.items() if (files := find(folder))}
    if len(found) > 1:
        examples = " and ".join(f"{name} ({file})" for name, file in found.items())
        raise DetectorError(f"{folder.root} holds labels as {examples}. Choose with data.format={next(iter(found))}.")
    if not found:
        raise DetectorError(
            f"{folder.root} holds {len(folder.pictures)} pictures but no labels in a format that can be read: "
            "Pascal VOC XML, COCO JSON or YOLO text. Export them as one of those."
        )
    return next(iter(found))


def read_voc(folder: Folder) -> Contents:
    contents = Contents()
    pictures = _pair(folder, _voc_files(folder), contents)
    columns = map(folder.path, pictures), map(stem_of, pictures.values()), map(folder.path, pictures.values())
    contents.images = dict(zip(pictures.values(), map_files(read_voc_xml, *map(list, columns)), strict=True))
    return contents


def read_coco(folder: Folder, files: Sequence[str] = ()) -> Contents:
    contents = Contents()
    files = files or _coco_files(folder)
    for file in files:
        words = (SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", stem_of(file).lower()))
        name = next(filter(None, words), None) or split_of(folder_of(file))
        locate = partial(_locate_coco_picture, folder, file, name, contents.problems)
        split = read_coco_json(folder.root / file, name or stem_of(file), locate, contents.problems)
        if len({image.path for image in split.images}) < len(split.images):
            contents.problems.append(Problem(folder.path(file), "two of its 'images' are the same picture"))
        contents.images |= {image.path.removeprefix(folder.path("")): image for image in split.images}
        contents.declared_classes += split.category_ids
        known = contents.splits.get(split.name)
        contents.splits[split.name] = replace(Split.join([known, split]), name=split.name) if known else split
    return contents


def read_yolo(folder: Folder, given_names: Sequence[str] | None = None) -> Contents:
    """`given_names` name the class ids if the folder does not."""
    contents = Contents()
    yaml = data_yaml(folder)
    names = _yolo_class_names(folder, yaml) or given_names
    keypoints = yaml is not None and "kpt_shape" in read_data_yaml(yaml)
    if names is None:
        cause = "no data.yaml or classes.txt names the classes, so they go by their ids; data.classes can name them"
        contents.problems.append(Problem(str(folder.root), cause, "warning"))
    contents.declared_classes = [name for name in names or [] if name and name.lower() not in NOT_CLASSES]

    # A text file with no picture is a label that lost it only if it stands among other labels.
    texts = _yolo_files(folder)
    label_folders = {folder_of(file) for file in texts}
    strays = [
        file for file in _other_texts(folder) if folder_of(file) in label_folders and _looks_like_labels(folder, file)
    ]
    labels = {picture: file for file, picture in _pair(folder, texts + strays, contents).items()}
    picture_folders = {folder_of(picture) for picture in labels}
    for picture in dict.fromkeys([*folder.pictures, *labels]):
        place = folder_of(picture)
        if place in picture_folders or split_of(place) or "images" in place.lower():
            label_file = folder.path(labels.get(picture, picture))
            image = LabelledImage(stem_of(picture), folder.path(picture), label_file, in_fractions=True)
            if picture in labels:
                read_yolo_text(image, names, keypoints)
            contents.images[picture] = image
    if names:
        contents.category_ids = {name: id for id, name in enumerate(names, start=1)}
    else:
        contents.category_ids = {
            name: int(name) + 1 for image in contents.images.values() for name, *_ in image.objects
        }
    return contents


def data_yaml(folder: Folder) -> Path | None:
    """The YAML file that names a YOLO set's classes; the one nearest the root."""
    for file in sorted(
        folder.files[".yaml"] + folder.files[".yml"], key=lambda f: (f.count("/"), stem_of(f) != "data")
    ):
        try:
            if "names" in read_data_yaml(folder.root / file):
                return folder.root / file
        except LabelError as error:
            if stem_of(file) in ("data", "dataset"):
                raise DetectorError(f"{folder.path(file)}: {error}.") from None
    return None


def _yolo_class_names(folder: Folder, yaml: Path | None) -> list[str] | None:
    texts = [file for file in folder.files[".txt"] if stem_of(file) in _CLASS_FILE_STEMS]
    plain = [folder.root / file for file in texts + folder.files[".names"] + folder.files[".labels"]]
    lists = {}
    for path in [yaml] if yaml else plain:
        try:
            lists[path] = read_class_names(path)
        except LabelError as error:
            raise DetectorError(f"{path}: {error}.") from None
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise DetectorError(f"{path} and {longest} disagree on which class each id is.")
    return lists[longest]


def _pair(folder: Folder, label_files: list[str], contents: Contents) -> dict[str, str]:
    """Each label file's picture. For a missing one, a path beside the label, which will be reported if it is needed."""
    labels_of: dict[str, str] = {}
    for file in label_files:
        try:
            picture = folder.picture_for(file) or f"{file.rpartition('.')[0]}.jpg"
            if labels_of.setdefault(picture, file) != file:
                raise LabelError(f"it and {labels_of[picture]} both label {picture}; remove one")
        except LabelError as error:
            contents.problems.append(Problem(folder.path(file), str(error)))
    return {file: picture for picture, file in labels_of.items()}


def _locate_coco_picture(folder: Folder, file: str, split: str | None, problems: list[Problem], name: str) -> str:
    candidates = folder.candidates(name)
    if "/" in name:  # Folders in a file_name must be matched, unless they are those of another machine.
        candidates = [found for found in candidates if f"/{found}".endswith(f"/{name.lstrip('./')}")] or candidates
    beside = f"{folder_of(file)}/{name}".lstrip("/")
    try:
        return folder.path(nearest(candidates, folder_of(beside), split) or beside)
    except LabelError as error:
        problems.append(Problem(folder.path(file), f"image '{name}': {error}"))
        return folder.path(candidates[0])


def _voc_files(folder: Folder) -> list[str]:
    label_folders = {folder_of(file) for file in folder.files[".xml"] if folder.candidates(stem_of(file))}
    return [
        file
        for file in folder.files[".xml"]
        if folder_of(file) in label_folders or re.search(rb"<annotation[\s>]", _start_of(folder, file))
    ]


def _coco_files(folder: Folder) -> list[str]:
    files = [file for file in folder.files[".json"] if not folder.candidates(stem_of(file))]
    # Beside COCO's instances stand its captions and keypoints.
    files = [file for file in files if not stem_of(file).startswith(("captions_", "person_keypoints_", "image_info_"))]
    return [
        file
        for file in files
        if _COCO_NAME.fullmatch(stem_of(file))
        or stem_of(file) in SPLIT_WORDS
        or _COCO_KEY.search(_start_of(folder, file))
    ]


def _yolo_files(folder: Folder) -> list[str]:
    return [file for file in folder.files[".txt"] if "ImageSets/" not in file and folder.candidates(stem_of(file))]


def _other_texts(folder: Folder) -> list[str]:
    return [
        f
        for f in folder.files[".txt"]
        if not folder.candidates(stem_of(f)) and not _NOT_LABEL_STEMS.fullmatch(stem_of(f))
    ]


def _looks_like_labels(folder: Folder, file: str) -> bool:
    return bool(re.match(rb"\W*\d+([ \t]+[-+.\deE]+){4}", _start_of(folder, file)))


def _start_of(folder: Folder, file: str) -> bytes:
    with (folder.root / file).open("rb") as stream:
        return stream.read(1 << 16)


_FINDERS: dict[str, Callable[[Folder], list[str]]] = {
    "voc": _voc_files,
    "coco": _coco_files,
    "yolo": _yolo_files,
}
FORMATS = list(_FINDERS)
