"""A small data set, written as labelling tools export it."""

import json
from xml.sax.saxutils import escape

import yaml

from detector.datasets.discovery.custom import Custom
from tests.helpers import REPOSITORY, write, write_picture

WIDTH, HEIGHT = 64, 48
SCENES = {
    "train": {"a": [("cat", (4, 6, 30, 40)), ("dog", (32, 0, 64, 24))], "b.v2": [("dog", (8, 8, 16, 20))], "c": []},
    "val": {"d": [("cat", (0, 12, 48, 48))], "e e": [("dog", (16, 6, 24, 18))]},
}


DEFAULTS = yaml.safe_load((REPOSITORY / "configs/data/custom.yaml").read_text())["data"]


def custom(root, **settings):
    """The source that `data=custom data.root=ROOT` builds."""
    defaults = {key: value for key, value in DEFAULTS.items() if key != "_target_"}
    return Custom(**defaults | {"root": str(root)} | settings)


def classes_of(scenes):
    return sorted(
        {name for split in scenes.values() for objects in split.values() for name, _ in objects}, reverse=True
    )


def voc_xml(objects, size=(WIDTH, HEIGHT)):
    boxes = "".join(
        f"<object>\n<name>{escape(name)}</name><difficult>0</difficult><bndbox>"
        f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, (x1, y1, x2, y2) in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>wrong.jpg</filename>{stated}\n{boxes}</annotation>"


def yolo_text(objects, classes):
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / WIDTH:.6f} {(y1 + y2) / 2 / HEIGHT:.6f} "
        f"{(x2 - x1) / WIDTH:.6f} {(y2 - y1) / HEIGHT:.6f}\n"
        for name, (x1, y1, x2, y2) in objects
    )


def coco_json(images, ids, extra_categories=()):
    """With no info, area or iscrowd, and with image and annotation ids from 0."""
    objects = [(3 * number, entry) for number, found in enumerate(images.values()) for entry in found]
    content = {
        "images": [
            {"id": 3 * n, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT} for n, stem in enumerate(images)
        ],
        "annotations": [
            {"id": n, "image_id": image, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, (image, (name, (x1, y1, x2, y2))) in enumerate(objects)
        ],
        "categories": [
            *extra_categories,
            *({"id": id, "name": name, "supercategory": "pets"} for name, id in ids.items()),
        ],
    }
    return json.dumps(content)


def lay_out(root, scenes, picture, label=None):
    """`picture` and `label` are paths with {split} and {stem} in them. {valid} is a split as Roboflow spells it."""
    for split, images in scenes.items():
        for stem, objects in images.items():
            names = {"split": split, "valid": split.replace("val", "valid"), "stem": stem}
            write_picture(root / picture.format(**names))
            if label:
                text = voc_xml(objects) if label.endswith("xml") else yolo_text(objects, classes_of(scenes))
                write(root / label.format(**names), text)


def devkit(root, scenes):
    lay_out(root, scenes, "VOCdevkit/VOC2007/JPEGImages/{stem}.jpg", "VOCdevkit/VOC2007/Annotations/{stem}.xml")
    write_picture(root / "VOCdevkit/VOC2007/SegmentationClass/a.png")
    write(root / "VOCdevkit/VOC2007/ImageSets/Segmentation/val.txt", "a\n")
    for split, images in scenes.items():
        write(root / f"VOCdevkit/VOC2007/ImageSets/Main/{split}.txt", "\n".join(images) + "\n")


def labelimg_beside(root, scenes):
    lay_out(root, scenes, "{split}/{stem}.jpg", "{split}/{stem}.xml")


def labelimg_sibling(root, scenes):
    lay_out(root, scenes, "{split}/images/{stem}.JPG", "{split}/annotations/{stem}.xml")


def labelimg_yolo(root, scenes):
    lay_out(root, scenes, "{split}/{stem}.png", "{split}/{stem}.txt")
    for split in scenes:
        write(root / split / "classes.txt", "\n".join(classes_of(scenes)))


def cvat_voc(root, scenes):
    lay_out(root, scenes, "JPEGImages/{stem}.webp", "Annotations/{stem}.xml")
    write(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:128,0,0::\n")
    for split, images in scenes.items():
        write(root / f"ImageSets/Main/{ {'train': 'Train', 'val': 'Validation'}[split] }.txt", "\n".join(images))


def cvat_yolo(root, scenes):
    lay_out(root, scenes, "obj_{valid}_data/{stem}.jpg", "obj_{valid}_data/{stem}.txt")
    write(root / "obj.names", "\n".join([*classes_of(scenes), "background"]))
    write(root / "obj.data", "classes = 2\nnames = data/obj.names\ntrain = data/train.txt\n")
    for split, images in scenes.items():
        name = split.replace("val", "valid")
        write(root / f"{name}.txt", "".join(f"data/obj_{name}_data/{stem}.jpg\n" for stem in images))


def cvat_coco(root, scenes):
    lay_out(root, scenes, "images/{split}/{stem}.jpg")
    for number, (split, images) in enumerate(scenes.items()):
        ids = {name: 7 * id for id, name in enumerate(classes_of(scenes)[:: -1 if number else 1])}
        write(
            root / f"annotations/instances_{split.title()}.json",
            coco_json(images, ids, [{"id": 99, "name": "background"}]),
        )


def vott(root, scenes):
    export = root / "pets-PascalVOC-export"
    lay_out(export, scenes, "JPEGImages/{stem}.jpg", "Annotations/{stem}.xml")
    write(export / "pascal_label_map.pbtxt", "item {\n id: 1\n name: 'cat'\n}")
    for split, images in scenes.items():
        for number, name in enumerate(classes_of(scenes)):
            lines = (f"{stem}.jpg {1 if name in dict(objects) else -1}" for stem, objects in images.items())
            write(export / f"ImageSets/Main/tag{number}_{split}.txt", "\r\n".join(lines))


def roboflow_coco(root, scenes):
    lay_out(root, scenes, "{valid}/{stem}.jpg")
    write(root / "README.roboflow.txt", "Exported.")
    ids = {name: id for id, name in enumerate(classes_of(scenes), start=1)}
    for split, images in scenes.items():
        parent = {"id": 0, "name": "pets", "supercategory": "none"}
        write(root / split.replace("val", "valid") / "_annotations.coco.json", coco_json(images, ids, [parent]))


def roboflow_yolo(root, scenes):
    lay_out(root, scenes, "{valid}/images/{stem}.jpg", "{valid}/labels/{stem}.txt")
    write(root / "README.dataset.txt", "Pets.")
    places = {"train": "../train/images", "val": "../valid/images", "test": "../test/images"}
    write(root / "data.yaml", yaml.safe_dump(places | {"nc": 2, "names": classes_of(scenes)}))


def ultralytics(root, scenes):
    lay_out(root, scenes, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt")
    places = {"path": "C:\\Users\\someone\\pets", "train": "images/train", "val": ["images/val"], "test": None}
    write(root / "pets.yaml", yaml.safe_dump(places | {"names": dict(enumerate(classes_of(scenes)))}))


LAYOUTS = [
    devkit, labelimg_beside, labelimg_sibling, labelimg_yolo, cvat_voc, cvat_yolo, cvat_coco, vott, roboflow_coco,
    roboflow_yolo, ultralytics,
]  # fmt: skip


def scenes_in(index):
    return {
        str(id): [
            (index.classes[label], tuple(box.tolist()))
            for label, box in zip(index.labels[index.rows(image)], index.boxes[index.rows(image)], strict=True)
        ]
        for image, id in enumerate(index.ids)
    }
