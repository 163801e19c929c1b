"""Boxes and class names that are well formed but wrong are mended or named."""

import pytest

from detector.errors import DetectorError
from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import BOX, CAT, COCO, DOG, DOG_ROW, IMAGE, VOC, YOLO, coco, encoded, make, scene

SMALL, LARGE = (200, 160), (800, 640)
FILLING = [(10 * n, 8 * n, 150 + 10 * n, 120 + 8 * n) for n in range(5)]  # They fill the small size.


@pytest.mark.parametrize(
    ("stated", "real", "boxes", "scale", "outcome"),
    [
        (SMALL, LARGE, FILLING, 4, "are scaled to the image"),
        (SMALL, LARGE, [(40, 40, 600, 400)], 1, "in the image's own pixels"),
        (SMALL, LARGE, [(40, 40, 100, 80)], 1, "do not show which is true"),
        (LARGE, SMALL, [(40, 40, 600, 400)], 1 / 4, "are scaled to the image"),
        (LARGE, SMALL, FILLING, 1, "in the image's own pixels"),
    ],
)
def test_a_wrong_size_is_settled_by_the_boxes_and_both_sizes_are_named(stated, real, boxes, scale, outcome, check):
    label = voc_xml([("dog", box) for box in boxes], stated)
    found = check(VOC | {"train/a.jpg": encoded(scene("a", real)), "train/a.xml": label})
    assert found.objects("train/a.jpg") == [("dog", tuple(scale * value for value in box)) for box in boxes]
    assert outcome in found.warnings
    assert f"{stated[0]}x{stated[1]} is stated, and a is {real[0]}x{real[1]}" in found.warnings


def test_images_that_were_resized_together_are_judged_together(tmp_path):
    stems = ["train/a", "train/b", "train/c", "train/d", "val/e"]
    files = {f"{stem}.xml": voc_xml([("dog", box)], SMALL) for stem, box in zip(stems, FILLING, strict=True)}
    make(tmp_path / "set", files | {f"{stem}.jpg": encoded(scene(stem, LARGE)) for stem in stems})
    assert custom(tmp_path / "set").load("eval")[0].boxes.tolist() == [[160, 128, 760, 608]]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (VOC | {"train/t1.xml": voc_xml([("dog", (-0.75, -0.75, 0.75, 0.75))])}, "train/t1.xml"),
        (COCO | {"train.json": coco({"t1": DOG, "t2": CAT}, bbox=[0.25, 0.25, 0.5, 0.5])}, "train.json"),
    ],
)
def test_corners_from_0_to_1_are_refused(files, name, check):
    assert f"{name}: the corners run from 0 to 1" in check(files).errors


def test_one_such_box_among_others_is_named(check):
    found = check(VOC | {"train/t1.xml": voc_xml([*DOG, ("dog", (-0.75, -0.75, 0.75, 0.75))])})
    assert "train/t1.xml: the corners run from 0 to 1" in found.warnings


@pytest.mark.parametrize("extras", ["0.93 1", "0.93 17", "3 0.93"])
def test_a_box_with_extra_columns_is_no_polygon(extras, check):
    errors = check(YOLO | {"labels/train/t1.txt": f"0 .5 .5 .4 .4 {extras}"}).errors
    assert "labels/train/t1.txt: line 1 looks like a box followed by a score" in errors


def test_among_polygons_a_triangle_on_the_edge_is_one_too(check):
    square = "1 .25 .25 .75 .25 .75 .75 .25 .75\n"
    found = check(YOLO | {"labels/train/t1.txt": "0 .5 .5 .25 .25 .75 1", "labels/train/t2.txt": 2 * square})
    assert (found.errors, found.objects("images/train/t1.jpg")) == ("", [("dog", (16, 12, 48, 48))])


def turned(degrees):
    angle = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    return [
        COCO | {"val.json": coco({"v1": DOG}, attributes={"rotation": degrees})},
        VOC | {"val/v1.xml": voc_xml(DOG).replace("</bndbox>", f"</bndbox>{angle}")},
    ]


@pytest.mark.parametrize("format", [0, 1], ids=["coco", "voc"])
@pytest.mark.parametrize(("degrees", "box"), [(90, (20, 8, 44, 40)), (180, BOX), (45, (12.2, 4.2, 51.8, 43.8))])
def test_cvats_rotation_gives_the_bounds_of_the_turned_box(degrees, box, format, check):
    assert check(turned(degrees)[format]).objects("val/v1.jpg") == [("dog", pytest.approx(box, abs=0.01))]


@pytest.mark.parametrize(
    ("files", "image"),
    [
        (YOLO | {"labels/train/t1.txt": DOG_ROW + "0 0.50 0.50 0.50 0.50"}, "images/train/t1.jpg"),
        (VOC | {"train/t1.xml": voc_xml(2 * DOG)}, "train/t1.jpg"),
        (COCO | {"train.json": coco({"t1": 2 * DOG, "t2": CAT})}, "train/t1.jpg"),
    ],
)
def test_a_box_that_is_written_twice_is_counted_once(files, image, check):
    found = check(files)
    assert found.objects(image) == DOG
    assert "a box is written twice, and is counted once: in t1" in found.warnings


def test_one_box_under_two_classes_is_named(check):
    assert "t1.xml: one box is given two" in check(VOC | {"train/t1.xml": voc_xml([*DOG, ("cat", BOX)])}).warnings


@pytest.mark.parametrize("files", [YOLO | {"labels/train/t1.txt": ""}, VOC | {"train/t1.xml": voc_xml([])}])
def test_a_class_with_no_training_boxes_is_named(files, check):
    assert "a class with no boxes to train on cannot be learnt: 'dog'" in check(files).warnings


@pytest.mark.parametrize(
    ("common", "rare", "is_named"),
    [
        ("RBC", "RCB", True),
        ("person", "persn", True),
        ("red car", "red_car", True),
        ("RBC", "dog", False),
        ("limit 30", "limit 50", False),
    ],
)
def test_a_rare_class_with_almost_a_common_name_is_named(common, rare, is_named, check):
    boxes = [(common, (n, 0, 30, 30)) for n in range(10)]
    found = check(VOC | {"train/a.jpg": IMAGE, "train/a.xml": voc_xml([*boxes, (rare, BOX)])})
    assert (f"train/a.xml: a rare class may be misspelt: '{rare}'" in found.warnings) == is_named


def test_classes_that_differ_by_a_no_break_space_are_named_however_common(check):
    found = check(VOC | {"train/t1.xml": voc_xml([("red car", BOX), ("red\xa0car", (0, 0, 9, 9))])})
    assert "may be misspelt: 'red\xa0car'" in found.warnings


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_cut_image_is_found_when_the_data_is_loaded(format, tmp_path):
    whole = encoded(scene("t2"), format)
    make(tmp_path / "set", VOC | {"train/t2.jpg": whole[: 3 * len(whole) // 4]})
    with pytest.raises(DetectorError, match=r"train/t2\.jpg: the image is corrupt or cut short"):
        custom(tmp_path / "set").load("train")


def test_a_jpeg_that_lacks_only_its_end_marker_is_used(check):
    found = check(VOC | {"train/t2.jpg": encoded(scene("t2"))[:-2]})
    assert (found.errors, found.uses["train/t2.jpg"]) == ("", "train")
