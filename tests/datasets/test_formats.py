"""Each tool's own files are read, or are refused by the name of their format."""

import json
from pathlib import Path

import pytest

from detector.datasets.formats import FORMATS
from detector.datasets.formats.interface import FilePerSet
from detector.datasets.labels import LabelledImage, Split
from detector.errors import DetectorError
from tests.datasets.folders import BOX, COCO, DOG, DOG_ROW, IMAGE, YOLO, cvat, labelme

ALL = {"train": "all", "eval": "all"}
CORNERS = 'label="dog" xtl="16" ytl="12" xbr="48" ybr="36"'


def test_label_studios_notes_are_not_coco(check):
    notes = json.dumps({"categories": [{"id": 0, "name": "dog"}], "info": {"contributor": "Label Studio"}})
    found = check({"notes.json": notes, "classes.txt": "dog", "images/a.jpg": IMAGE, "labels/a.txt": DOG_ROW}, **ALL)
    assert (found.objects("images/a.jpg"), found.errors, found.warnings) == (DOG, "", "")


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (("rectangle", [[48, 36], [16, 12]]), BOX),
        (("polygon", [[16, 20], [30, 12], [48, 30], [20, 36]]), BOX),
        (("circle", [[30, 20], [33, 24]]), (25, 15, 35, 25)),
    ],
)
def test_labelme_shapes_give_their_bounds(shape, box, check):
    found = check({"a.jpg": IMAGE, "a.json": labelme("a.jpg", shape, ("point", [[1, 1]]))}, **ALL)
    assert found.objects("a.jpg") == [("dog", box)]
    assert "a.json: shape 2 has no area, so it is left out" in found.warnings


@pytest.mark.parametrize("points", [[[1, None], [9, 9]], [[1, "n/a"], [9, 9]], [[1, 1]], None])
def test_a_labelme_shape_with_bad_points_is_named(points, check):
    found = check({"a.jpg": IMAGE, "a.json": labelme("a.jpg", ("rectangle", points))}, **ALL)
    assert "a.json: shape 1 needs a label, and two or more points" in found.errors


def test_labelme_is_recognised_with_its_embedded_image_first(check):
    content = json.loads(labelme("a.jpg", ("rectangle", [[16, 12], [48, 36]]))) | {"imageData": "A" * 100_000}
    assert check({"a.jpg": IMAGE, "a.json": json.dumps(content, sort_keys=True)}, **ALL).objects("a.jpg") == DOG


def test_a_renamed_labelme_file_finds_its_image_by_the_path_that_it_states(check):
    label = labelme("..\\photos\\a.jpg", ("rectangle", [[16, 12], [48, 36]]))
    assert check({"photos/a.jpg": IMAGE, "notes/first.json": label}, **ALL).objects("photos/a.jpg") == DOG


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (f"<box {CORNERS}/>", BOX),
        (f'<box {CORNERS} rotation="90"/>', (20, 8, 44, 40)),
        ('<polygon label="dog" points="16,20;30,12;48,30;20,36"/>', BOX),
        ('<ellipse label="dog" cx="32" cy="24" rx="16" ry="12"/>', BOX),
        ('<mask label="dog" rle="1" left="16" top="12" width="32" height="24"/>', BOX),
    ],
)
def test_cvat_shapes_give_their_bounds(shape, box, check):
    files = {"annotations.xml": cvat({"a.jpg": shape, "b.jpg": ""}), "images/a.jpg": IMAGE, "images/b.jpg": IMAGE}
    found = check(files, **ALL)
    assert (found.objects("images/a.jpg"), found.objects("images/b.jpg")) == ([("dog", box)], [])


def test_cvat_subsets_are_splits(check):
    text = cvat(dict.fromkeys(["a.jpg", "b.jpg"], f"<box {CORNERS}/>"))
    text = text.replace('"a.jpg"', '"a.jpg" subset="Train"').replace('"b.jpg"', '"a.jpg" subset="Validation"')
    found = check({"annotations.xml": text, "images/Train/a.jpg": IMAGE, "images/Validation/a.jpg": IMAGE})
    assert found.uses == {"images/Train/a.jpg": "train", "images/Validation/a.jpg": "val"}


def test_cvat_tracks_label_the_frames_of_a_video(check):
    boxes = "".join(f'<box frame="{frame}" outside="{frame}" {CORNERS}/>' for frame in (0, 1))
    files = dict.fromkeys(["images/frame_000000.PNG", "images/frame_000001.PNG"], IMAGE)
    found = check(files | {"annotations.xml": f'<annotations><track label="dog">{boxes}</track></annotations>'}, **ALL)
    assert [*map(found.objects, files)] == [DOG, []]


@pytest.mark.parametrize(
    ("name", "text", "format"),
    [
        ("label_2/a.txt", "Car 0.00 0 -1.58 58.01 17.33 61.12 20.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59", "KITTI"),
        ("annotations/a.txt", "68,8,27,11,0,0,0,0\r\n", "VisDrone"),
        ("a.json", '[{"image": "a.jpg", "annotations": [{"label": "dog", "coordinates": {"x": 1}}]}]', "CreateML"),
        ("gt/gt.txt", "1,1,12,48,9,10,1,1,0.8\n", "MOT"),
        ("labelTxt/a.txt", "imagesource:GoogleEarth\n1 2 9 2 9 8 1 8 plane 0\n", "DOTA"),
        ("Label/a.txt", "Dog 1.0 2.0 30.5 40.5\n", "text with class names"),
        ("_annotations.txt", "a.jpg 1,2,30,40,0\n", "Keras"),
        ("_annotations.csv", "a.jpg,16,12,48,36,dog\n", "CSV"),
        ("export.zip", "PK", "unpack any archive"),
    ],
)
def test_a_format_that_cannot_be_read_is_named(name, text, format, check):
    with pytest.raises(DetectorError, match=f"{format}.*{name}"):
        check({"images/a.jpg": IMAGE, name: text})


@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-16-LE", "UTF-32"])
@pytest.mark.parametrize(("files", "name"), [(COCO, "train.json"), (YOLO, "labels/train/t1.txt")], ids=["coco", "yolo"])
def test_another_encoding_is_the_only_error(files, name, encoding, check):
    errors = check(files | {name: files[name].encode(encoding)}).errors
    assert errors == f"  {name}: the file is {encoding}, not UTF-8 text; save it as UTF-8"


def test_one_foreign_file_does_not_hide_the_rest_of_its_folder(check):
    found = check(YOLO | {"images/train/a.jpg": IMAGE, "labels/train/a.txt": "68,8,27,11,0,0,0,0"})
    assert found.objects("images/train/t1.jpg") == DOG
    assert "labels/train/a.txt: line 1" in found.errors


class Table(FilePerSet):
    name, title, suffix, sign = "table", "a table", ".csv", r"\Aimage,class"

    def read(self, file, locate, problems):
        rows = (line.split(",") for line in Path(file).read_text().splitlines()[1:])
        images = [
            LabelledImage(image, locate(image, ""), file, objects=[(name, (*map(float, box),), False, False, 1)])
            for image, name, *box in rows
        ]
        return [Split("", images)], []


def test_a_new_format_needs_only_its_class_and_an_entry_in_the_table(check, monkeypatch):
    monkeypatch.setitem(FORMATS, "table", Table())
    tables = {
        f"{split}.csv": f"image,class\n{stem}.jpg,dog,16,12,48,36" for split, stem in [("train", "a"), ("val", "b")]
    }
    found = check(tables | {"images/a.jpg": IMAGE, "images/b.jpg": IMAGE})
    assert found.uses == {"images/a.jpg": "train", "images/b.jpg": "val"}
    assert (found.objects("images/b.jpg"), found.errors, found.warnings) == (DOG, "", "")
