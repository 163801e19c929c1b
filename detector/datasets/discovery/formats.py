"""Recognising label files by what they hold."""

import re
from collections import defaultdict
from typing import Literal, get_args

from detector.datasets.discovery.folder import SPLIT_WORDS, Folder, folder_of, stem_of, suffix_of
from detector.datasets.discovery.matching import ImageFinder
from detector.errors import DetectorError

Format = Literal["voc", "coco", "yolo", "labelme", "cvat"]
FORMATS = get_args(Format)
CLASS_FILE_STEMS = ("classes", "labels", "_classes", "names")
_EXPORTS = ("voc", "coco", "yolo")  # People keep a tool's own files beside what they have converted them to.
LABEL_SUFFIXES = {"voc": ".xml", "yolo": ".txt", "labelme": ".json"}  # Of the formats with a file for each image.
_FOR_EACH_IMAGE = {suffix: format for format, suffix in LABEL_SUFFIXES.items()}
_START_BYTES = 1 << 16
_FILES_SAMPLED = 100  # Of a folder of one file for each image.

_NUMBER = r"[-+]?\.?\d[-+.\deE]*"
# For each suffix, the patterns that are tried in turn on the start of a file. Only those in FORMATS can be read.
_SIGNS = {
    ".xml": {"cvat": r"<annotations[\s>].*<(image|track|meta)[\s>]", "voc": r"<annotation[\s>]"},
    ".json": {
        "labelme": r'\A\s*\{.*?"(shapes"\s*:\s*\[|imageData"\s*:)',
        "CreateML JSON": r'\A\s*\[.*?"coordinates"\s*:\s*\{',
        "Label Studio's JSON": r'\A\s*\[.*?"(rectanglelabels|polygonlabels)"',
        "coco": r'\A\s*\{.*?"(images|annotations)"\s*:\s*\[\s*[{\]]',
        "VGG Image Annotator's JSON": r'"shape_attributes"',
        "VoTT's JSON": r'"boundingBox"\s*:\s*\{',
        "Supervisely's JSON": r'"classTitle"',
    },
    ".txt": {
        "yolo": rf"\A\s*\d+(\.0*)?([ \t]+{_NUMBER}){{4,}}[ \t]*([\r\n]|\Z)",
        "KITTI text": rf"\A\s*[A-Za-z]\S*([ \t]+{_NUMBER}){{14,15}}[ \t]*([\r\n]|\Z)",
        "VisDrone text": r"\A\s*(-?\d+,){7}\d+,?[ \t]*([\r\n]|\Z)",
        "MOT text": rf"\A\s*({_NUMBER},){{8,9}}{_NUMBER}[ \t]*([\r\n]|\Z)",
        "DOTA text": rf"(?m)^({_NUMBER} ){{8}}[A-Za-z]",
        "text with class names and corners": r"\A\s*[A-Za-z][A-Za-z_ -]*( [\d.]+){2,3}( \d\d[\d.]*){2} *([\r\n]|\Z)",
        "Keras YOLO text": r"(?i)\A[^\n]*\.(jpe?g|png) (\d+,){4}\d",
    },
    ".csv": {"CSV": r"(?i)\A[^\n]*(x_?min|bbox|\.(jpe?g|png)\W+\d)"},
}
_COCO_NAME = re.compile(rf"(?i:instances_.*|.*\.coco)|{'|'.join(SPLIT_WORDS)}")
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


class LabelFiles:
    """A folder's label files, sorted by format."""

    def __init__(self, finder: ImageFinder) -> None:
        self.folder = folder = finder.folder
        self.certain: dict[str, list[str]] = defaultdict(list)  # Their content shows the format.
        self.likely: dict[str, list[str]] = defaultdict(list)  # Only their names do, as with empty or broken files.
        self.stray_yolo: list[str] = []  # They look like YOLO's, but no image has their name.
        groups = defaultdict(list)
        for suffix in _SIGNS:
            for file in folder.files[suffix]:
                if suffix == ".txt" and "ImageSets/" in file:
                    continue
                if suffix in _FOR_EACH_IMAGE and finder.has_namesake(file) and not self._is_list(file):
                    groups[folder_of(file), suffix].append(file)
                else:
                    self._add_lone_file(file)
        for (_, suffix), files in groups.items():
            if format := self._format_of_all(files):
                self.certain[format] += files
            else:
                self.likely[_FOR_EACH_IMAGE[suffix]] += files

    def of(self, format: str) -> list[str]:
        return sorted(self.certain.get(format, []) + self.likely.get(format, []))

    def choose_format(self, declared: str | None) -> str:
        """The format to read: the declared one, or else the one that the folder holds."""
        root, readable = self.folder.root, [name for name in FORMATS if name in self.certain]
        foreign = [name for name in self.certain if name not in FORMATS]
        if declared and declared in readable:
            return declared
        if foreign and not readable:
            raise DetectorError(
                f"{root} holds labels as {foreign[0]} ({self.certain[foreign[0]][0]}), which cannot be read. "
                "Export them as Pascal VOC XML, COCO JSON or YOLO text."
            )
        found = [name for name in readable if name in _EXPORTS] or readable
        found = found or [name for name in _EXPORTS if name in self.likely] or ["yolo"] * bool(self.stray_yolo)
        if declared and (declared in self.likely or not readable):
            return declared
        examples = " and ".join(f"{name} ({(self.of(name) or self.stray_yolo)[0]})" for name in found)
        if declared:
            raise DetectorError(f"{root} holds no labels as {declared}, but as {examples}.")
        if len(found) > 1:
            choices = " or ".join(f"data.format={name}" for name in found)
            raise DetectorError(f"{root} holds labels as {examples}. Choose with {choices}.")
        if not found:
            others = [files[0] for files in sorted(self.folder.files.values(), key=len, reverse=True) if files]
            raise DetectorError(
                f"{root} holds {len(self.folder.images)} images but no labels in a format that can be read: "
                "Pascal VOC XML, COCO JSON, YOLO text, LabelMe's JSON or CVAT's XML. Export them as one of those, "
                "and unpack any archive." + f" It also holds {', '.join(others[:3])}." * bool(others)
            )
        return found[0]

    def _format_of_all(self, files: list[str]) -> str | None:
        """Reading a large set twice would be slow, so the first file that can be read speaks for its folder."""
        foreign = None
        for file in files[:: len(files) // _FILES_SAMPLED + 1]:
            if (format := format_of(self.folder, file)) in FORMATS:
                return format
            foreign = foreign or format
        return foreign

    def _is_list(self, file: str) -> bool:
        """An image that happens to be called test.jpg or labels.jpg does not make labels of a list."""
        stem = stem_of(file).lower()
        if (stem not in SPLIT_WORDS and stem not in CLASS_FILE_STEMS) or suffix_of(file) != ".txt":
            return False
        return bool(_start_of(self.folder, file).strip()) and not format_of(self.folder, file)

    def _add_lone_file(self, file: str) -> None:
        if suffix_of(file) == ".json" and stem_of(file).startswith(_OTHER_COCO_TASKS):
            return
        format = format_of(self.folder, file)
        if format == "yolo":
            self.stray_yolo.append(file)
        elif format:
            self.certain[format].append(file)
        elif suffix_of(file) == ".json" and _COCO_NAME.fullmatch(stem_of(file)):
            self.likely["coco"].append(file)


def format_of(folder: Folder, file: str) -> str | None:
    if (suffix := suffix_of(file)) not in _SIGNS:
        return None
    start = _start_of(folder, file)
    format = next((name for name, sign in _SIGNS[suffix].items() if re.search(sign, start, re.DOTALL)), None)
    # A long list of categories may come first. A file that holds nothing else is Label Studio's notes.json.
    if not format and suffix == ".json" and re.search(r'"categories"\s*:\s*\[', start):
        return "coco" if (folder.root / file).stat().st_size > _START_BYTES else None
    return format


def _start_of(folder: Folder, file: str) -> str:
    """The ASCII in a file's first bytes, so that it is recognised in any encoding and its reader can name that."""
    try:
        with (folder.root / file).open("rb") as stream:
            return stream.read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""  # If its name makes it a label file, its reader reports the cause.
