"""However a folder is disturbed, every label and image in it is used or reported."""

import random
from pathlib import PurePosixPath

import pytest

from tests.datasets.exports import voc_xml, yolo_text
from tests.datasets.folders import IMAGE, YAML, coco, labelme

# An image's path, its label's, and the files that go with them.
LAYOUTS = {
    "ultralytics": ("images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", {"data.yaml": YAML}),
    "roboflow": ("{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt", {"classes.txt": "dog\ncat"}),
    "labelimg": ("{split}/{stem}.png", "{split}/{stem}.xml", {}),
    "flat": ("JPEGImages/{stem}.jpg", "Annotations/{stem}.xml", {}),
    "labelme": ("{split}/{stem}.jpg", "{split}/{stem}.json", {}),
    "coco": ("{split}/{stem}.jpg", None, {}),
}
STEMS = {"train": [f"t{n}é" for n in range(6)], "val": ["v0", "v1", "v2"]}
FOLDERS = ["@eaDir", ".cache", "old", "drawn", "test", "val", "images", "labels"]


def label(suffix, number):
    """Each label has a box of its own, by which it can be found again."""
    objects = [("dog", (number, 4, number + 20, 30))]
    corners = ("rectangle", [[number, 4], [number + 20, 30]])
    return {".txt": yolo_text(objects, ["dog"]), ".xml": voc_xml(objects), ".json": labelme("", corners)}[suffix]


def disturb(files, labels, rng):
    """Adds, renames, moves, copies or removes one file. `labels` maps each label file to its box's left edge."""
    path = PurePosixPath(rng.choice([file for file, content in files.items() if content is IMAGE or file in labels]))
    stem = rng.choice([path.stem.upper(), f"{path.stem} (1)", path.stem.replace("é", "%C3%A9"), f"new{len(files)}"])
    targets = [
        path.with_stem(stem),
        path.parent / rng.choice(FOLDERS) / path.name,
        path.parent.parent / rng.choice(FOLDERS) / path.name,
        path.with_suffix(path.suffix.upper() if str(path) in labels else rng.choice([".gif", ".jfif", ".bmp"])),
    ]
    source, target, action = str(path), str(rng.choice(targets)), rng.choice(["copy", "copy", "move", "move", "remove"])
    if target in files:
        return
    if action != "remove":
        files[target] = files[source]
        if source in labels:
            labels[target] = max(labels.values()) + 1
            files[target] = label(path.suffix.lower(), labels[target])
    if action != "copy":
        del files[source]
        labels.pop(source, None)


def is_reported(file, found, root):
    problems = found.summary["problems"]
    return any(problem["file"] == str(root / file) or file in problem["cause"] for problem in problems)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_label_and_image_is_used_or_reported(layout, seed, tmp_path, check):
    rng, (image_path, label_path, files) = random.Random(f"{layout} {seed}"), LAYOUTS[layout]
    files, labels = dict(files), {}
    for split, stems in STEMS.items():
        for stem in stems:
            files[image_path.format(split=split, stem=stem)] = IMAGE
            if label_path:
                labels[file := label_path.format(split=split, stem=stem)] = len(labels)
                files[file] = label(PurePosixPath(file).suffix, labels[file])
        if not label_path:
            files[f"{split}.json"] = coco({stem: [("dog", (0, 4, 20, 30))] for stem in stems})
    for _ in range(rng.randint(1, 8)):
        disturb(files, labels, rng)
    found, root = check(files), tmp_path / "set"

    assert {*found.uses} == {file for file, content in files.items() if content is IMAGE}
    assert all(is_reported(image, found, root) for image in found.used_for("unused"))
    owners = {box[0]: image for image, use in found.uses.items() if use != "unused" for _, box in found.objects(image)}
    for file, edge in labels.items():
        if edge in owners:
            stems = {PurePosixPath(path).stem.lower().replace("%c3%a9", "é") for path in (file, owners[edge])}
            assert len(stems) == 1
            assert file not in found.summary["unused"]
        else:
            reason = found.summary["unused"].get(file, "")
            assert is_reported(file, found, root) or reason.startswith("its image is not used"), file
    if not label_path:  # Each image of a COCO file is found, or is an error.
        used = sum(use != "unused" for use in found.uses.values())
        assert used == sum(map(len, STEMS.values())) or found.errors
