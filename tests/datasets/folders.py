"""Folders written from a dictionary of paths, and what `check` finds in them."""

import io
import json
import zlib

import numpy as np
from PIL import Image

from detector.datasets.audit import Audit
from detector.datasets.labels import list_problems
from tests.datasets.exports import HEIGHT, WIDTH, coco_json, custom, voc_xml
from tests.helpers import write

IMAGE = object()  # Stands for an image that is unlike any other.
BOX = (16, 12, 48, 36)
DOG, CAT = [("dog", BOX)], [("cat", (24, 18, 40, 30))]
DOG_ROW, CAT_ROW = "0 .5 .5 .5 .5\n", "1 .5 .5 .25 .25\n"
YAML = "train: images/train\nval: images/val\nnames: [dog, cat]\n"


def scene(seed, size=(WIDTH, HEIGHT)):
    levels = np.random.default_rng(zlib.crc32(seed.encode())).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(levels).resize(size)


def encoded(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def coco(images, **changes):
    """`images` maps stems to objects. The changes are made to each annotation."""
    names = sorted({name for objects in images.values() for name, _ in objects})
    content = json.loads(coco_json(images, {name: id for id, name in enumerate(names, start=1)}))
    return json.dumps(content | {"annotations": [entry | changes for entry in content["annotations"]]})


def labelme(name, *shapes):
    shapes = [{"label": "dog", "shape_type": kind, "points": points, "group_id": None} for kind, points in shapes]
    sizes = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    return json.dumps({"version": "5.4.1", "shapes": shapes, "imagePath": name, "imageData": None} | sizes)


def cvat(shapes):
    """`shapes` maps the names of images to their elements."""
    images = "".join(f'<image name="{n}" width="{WIDTH}" height="{HEIGHT}">{s}</image>' for n, s in shapes.items())
    return f"<annotations><version>1.1</version>{images}</annotations>"


# Each has a dog in t1 and a cat in t2 to train on, and a dog in v1 to score.
YOLO = {"data.yaml": YAML} | {
    path: content
    for stem, row in {"train/t1": DOG_ROW, "train/t2": CAT_ROW, "val/v1": DOG_ROW}.items()
    for path, content in {f"images/{stem}.jpg": IMAGE, f"labels/{stem}.txt": row}.items()
}
VOC = {
    path: content
    for stem, objects in {"train/t1": DOG, "train/t2": CAT, "val/v1": DOG}.items()
    for path, content in {f"{stem}.jpg": IMAGE, f"{stem}.xml": voc_xml(objects)}.items()
}
DEVKIT = {"ImageSets/Main/train.txt": "t1\nt2\n", "ImageSets/Main/val.txt": "v1\n"} | {
    f"{'JPEGImages' if content is IMAGE else 'Annotations'}/{path.split('/')[1]}": content
    for path, content in VOC.items()
}
COCO = dict.fromkeys(["train/t1.jpg", "train/t2.jpg", "val/v1.jpg"], IMAGE) | {
    "train.json": coco({"t1": DOG, "t2": CAT}),
    "val.json": coco({"v1": DOG}),
}


def without(files, *prefixes):
    return {path: content for path, content in files.items() if not path.startswith(prefixes)}


def make(root, files):
    """A path that ends in a slash is an empty folder."""
    for path, content in files.items():
        if path.endswith("/"):
            (root / path).mkdir(parents=True)
        elif content is IMAGE:
            write(root / path, encoded(scene(path), Image.registered_extensions()[(root / path).suffix.lower()]))
        else:
            write(root / path, content)
    return root


class Checked:
    """Paths in the messages are relative to the folder."""

    def __init__(self, folder, root="", **settings):
        audit = Audit(custom(folder / root, **settings))
        self.summary, self._index, self._root = audit.summary(), audit.index, audit.root
        self.uses = self.summary["pictures"]
        self.errors, self.warnings = (
            list_problems(p for p in audit.problems if p.severity == severity).replace(f"{folder}/", "")
            for severity in ("error", "warning")
        )

    def used_for(self, use):
        return [path for path, own in self.uses.items() if own == use]

    def objects(self, path):
        index = self._index
        rows = index.rows(index.paths.tolist().index(f"{self._root}/{path}"))
        return [
            (index.classes[label], tuple(box))
            for label, box in zip(index.labels[rows], index.boxes[rows].tolist(), strict=True)
        ]
