"""Pascal VOC and COCO as their authors publish them."""

from collections.abc import Sequence
from pathlib import Path

from detector.datasets.archives import Archive
from detector.datasets.formats.coco_json import CocoJson
from detector.datasets.formats.voc_xml import read_voc_xml
from detector.datasets.labels import LabelledImage, Labels, Names, Problem, Role, Split, as_list, read_text, reading
from detector.datasets.source import DataSource
from detector.errors import DetectorError, require_choice
from detector.runtime.memory import collector_paused

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
COCO_CLASSES = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis",
    "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich",
    "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed",
    "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven",
    "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier",
    "toothbrush",
)  # fmt: skip

_VOC_HOST = "https://thor.robots.ox.ac.uk/pascal/VOC"
_TRAINVAL_2007 = Archive(f"{_VOC_HOST}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64")
_TRAINVAL_2012 = Archive(f"{_VOC_HOST}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd")
VOC_ARCHIVES = {
    **{f"2007/{split}": _TRAINVAL_2007 for split in ("train", "val", "trainval")},
    **{f"2012/{split}": _TRAINVAL_2012 for split in ("train", "val", "trainval")},
    "2007/test": Archive(f"{_VOC_HOST}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
}
COCO_HOST = "http://images.cocodataset.org"
_OWN_DATA = ("data.yaml", "obj.data", "classes.txt", "images", "labels", "train", "valid")


class _Published(DataSource):
    classes: Sequence[str] = ()  # If there are none here, the label files declare them.

    def __init__(self, root: str, train: Names, eval: Names, mirror: str | None) -> None:
        """`mirror` is a URL or a folder that holds the archives under their usual names."""
        self.root = Path(root).expanduser()
        self.mirror = mirror
        self.names: dict[Role, list[str]] = {"train": as_list(train), "eval": as_list(eval)}
        has_val = not any("test" in name for name in self.names["eval"])  # A test split chooses nothing.
        self.names["val"] = self.names["eval"] if has_val else []

    @collector_paused()
    def read(self, roles: Sequence[Role], needs_images: bool = True) -> Labels:
        problems: list[Problem] = []
        splits = {name: self._read_split(name, problems) for name in self._needed(roles)}
        joined = {role: Split.join([splits[name] for name in self.names[role]]) for role in roles}
        if (val := joined.pop("val", None)) and self.names["val"]:
            joined["val"] = joined.get("eval", val)
        declared = dict.fromkeys(name for split in splits.values() for name in split.category_ids)
        return Labels(list(self.classes or declared), splits, joined, problems)

    def _read_split(self, name: str, problems: list[Problem]) -> Split:
        raise NotImplementedError

    def _provide(self, archive: Archive, marker: Path) -> None:
        """Downloads into `root`, unless that is plainly a data set of the user's own."""
        if not marker.exists() and (sign := next((name for name in _OWN_DATA if (self.root / name).exists()), None)):
            raise DetectorError(
                f"{self.root} holds {sign}, so {type(self).__name__} is not downloaded into it. For your own data, add "
                "data=custom. Otherwise set data.root to another folder."
            )
        archive.provide(marker, self.root, self.mirror)

    def _needed(self, roles: Sequence[Role]) -> list[str]:
        return list(dict.fromkeys(name for role in roles for name in self.names[role]))


class VOC(_Published):
    """`root` holds VOCdevkit/. Splits are named like `2007/trainval`."""

    classes = VOC_CLASSES

    def fetch(self, roles: Sequence[Role], needs_images: bool = True) -> None:
        for name in self._needed(roles):
            listing = self._listing(name)
            if not listing.exists():
                require_choice("A VOC split", name, VOC_ARCHIVES)
                if (self.root / listing.parents[2].name).is_dir() or (self.root / "JPEGImages").is_dir():
                    raise DetectorError(f"data.root must be the folder that holds VOCdevkit/, unlike {self.root}.")
                self._provide(VOC_ARCHIVES[name], listing)

    def _listing(self, name: str) -> Path:
        year, _, split = name.partition("/")
        return self.root / "VOCdevkit" / f"VOC{year}" / "ImageSets" / "Main" / f"{split}.txt"

    def _read_split(self, name: str, problems: list[Problem]) -> Split:
        listing = self._listing(name)
        folder = listing.parents[2]
        with reading(listing):
            ids = dict.fromkeys(read_text(listing).split())
        images = (LabelledImage(id, f"{folder}/JPEGImages/{id}.jpg", f"{folder}/Annotations/{id}.xml") for id in ids)
        return Split(f"VOC{name}", [*map(read_voc_xml, images)])


class COCO(_Published):
    """`root` holds annotations/ and a folder for each split, named like `val2017`."""

    def fetch(self, roles: Sequence[Role], needs_images: bool = True) -> None:
        for name in self._needed(roles):
            if not self._annotations(name).exists():
                require_choice("A COCO split", name, ["train2017", "val2017", "train2014", "val2014"])
            labels = Archive(f"{COCO_HOST}/annotations/annotations_trainval{name[-4:]}.zip")
            self._provide(labels, self._annotations(name))
            if needs_images:
                self._provide(Archive(f"{COCO_HOST}/zips/{name}.zip"), self.root / name)

    def _read_split(self, name: str, problems: list[Problem]) -> Split:
        with reading(file := str(self._annotations(name))):
            (split,), _ = CocoJson().read(file, lambda image, _: f"{self.root / name}/{image}", problems)
        return Split(name, split.images, split.category_ids)

    def _annotations(self, name: str) -> Path:
        return self.root / "annotations" / f"instances_{name}.json"
