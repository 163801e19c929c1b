"""Files as people have them give the clean result; faulty ones are named, with the cause."""

import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from detector.errors import DetectorError
from detector.images import as_image, read_header, read_image
from tests.datasets import exports
from tests.datasets.exports import SCENES, custom, scenes_in, voc_xml
from tests.helpers import write, write_picture

CLEAN = voc_xml(SCENES["val"]["d"])
PART = "<part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>"


def loaded(root):
    return custom(root).load("train", "eval")[1]


def refusal(root):
    with pytest.raises(DetectorError) as error:
        loaded(root)
    return str(error.value)


def declared(encoding):
    comment = {"GBK": "猫", "Shift_JIS": "猫"}.get(encoding, "é")
    return f'<?xml version="1.0" encoding="{encoding}"?>\n<!-- {comment} -->{CLEAN}'.encode(encoding)


XML_FORMS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    **{
        encoding: declared(encoding)
        for encoding in ("UTF-8", "UTF-16", "ISO-8859-1", "windows-1252", "GBK", "Shift_JIS")
    },
    "decimals": CLEAN.replace(">48</xmax>", "> 48.0 </xmax>"),
    "no difficult": CLEAN.replace("<difficult>0</difficult>", ""),
    "no size": CLEAN.replace("size>", "other>"),
    "zero size": voc_xml(SCENES["val"]["d"], (0, 0)),
    "wrong size": voc_xml(SCENES["val"]["d"], (20, 700)),
    "parts": CLEAN.replace("<object>", "<object>" + PART),
    "spaces": CLEAN.replace(">cat<", ">\n  cat\t<"),
    "over the edge": CLEAN.replace("<xmin>1<", "<xmin>0<").replace("<ymax>48<", "<ymax>50<"),
}


@pytest.mark.parametrize("form", XML_FORMS)
def test_xml_forms(form, tmp_path):
    exports.labelimg_beside(tmp_path, SCENES)
    write(tmp_path / "val/d.xml", XML_FORMS[form])
    assert scenes_in(loaded(tmp_path)) == SCENES["val"]


XML_FAULTS = {
    "XML is broken": CLEAN[:-20],
    "is inverted": CLEAN.replace("<xmin>1<", "<xmin>49<"),
    "not finite": CLEAN.replace("<xmin>1<", "<xmin>nan<"),
    "outside its image": voc_xml([("cat", (70, 5, 90, 20))]),
    "not a number": CLEAN.replace("<xmin>1<", "<xmin>1,5<"),
    "no <name>": CLEAN.replace("cat", " "),
    "no <ymax>": CLEAN.replace("ymax", "y"),
    "only by case": CLEAN.replace("cat", "Cat"),
    "never expanded": '<!DOCTYPE a [<!ENTITY e "cat">]>' + CLEAN.replace("cat", "&e;"),
    "Excessive depth": "<annotation>" + "<a>" * 100_000,
    "over the limit": CLEAN + " " * (9 << 20),
}


@pytest.mark.parametrize("cause", XML_FAULTS)
def test_xml_faults(cause, tmp_path):
    exports.labelimg_beside(tmp_path, SCENES)
    write(tmp_path / "val/d.xml", XML_FAULTS[cause])
    message = refusal(tmp_path)
    assert "val/d.xml" in message
    assert cause in message


def test_difficult_objects_are_scored_as_ignored_and_not_trained_on(tmp_path):
    exports.labelimg_beside(tmp_path, SCENES)
    write(tmp_path / "val/d.xml", CLEAN.replace("<difficult>0", "<difficult>1"))
    index = loaded(tmp_path)
    assert (index.ignored.tolist(), index.trainable().tolist()) == ([True, False], [False, True])
    assert index.trainable(use_difficult=True).all()


def test_a_voc_box_with_equal_corners_is_one_pixel(tmp_path):
    exports.labelimg_beside(tmp_path, SCENES)
    write(tmp_path / "val/d.xml", CLEAN.replace("<xmin>1<", "<xmin>48<").replace("<ymin>13<", "<ymin>48<"))
    assert loaded(tmp_path).boxes[0].tolist() == [47, 47, 48, 48]


@pytest.mark.parametrize(
    "text",
    ["\ufeff1\t0.375\t0.625  0.75 0.75 \r\n\r\n", "\n1.0 3.75e-1 .625 0.75 0.75", "1 0 0.25 0.75 0.3 0.5 1 0.1 0.9\n"],
    ids=["tabs", "numbers", "polygon"],
)
def test_yolo_forms(text, tmp_path):
    exports.roboflow_yolo(tmp_path, SCENES)
    write(tmp_path / "valid/labels/d.txt", text)
    (tmp_path / "train/labels/c.txt").unlink()
    train, scored = custom(tmp_path).load("train", "eval")
    assert {"train": scenes_in(train), "val": scenes_in(scored)} == SCENES


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "unknown class id 2"),
        ("-1 0.5 0.5 0.1 0.1", "unknown class id -1"),
        ("cat 0.5 0.5 0.1 0.1", "class id"),
        ("0 0.5 0.5 -0.1 0.1", "inverted"),
        ("0 nan 0.5 0.1 0.1", "not finite"),
        ("0 1.5 0.5 0.1 0.1", "outside its image"),
        ("0 32 24 10 10", "fractions"),
        ("0 0,5 0,5 0,1 0,1", "not a number"),
        ("0 0.5 0.5 0.1 0.1 0.9", "neither"),
    ],
)
def test_yolo_faults(line, cause, tmp_path):
    exports.roboflow_yolo(tmp_path, SCENES)
    write(tmp_path / "valid/labels/d.txt", line)
    message = refusal(tmp_path)
    assert "labels/d.txt" in message
    assert cause in message


def test_class_lists_that_disagree_are_refused(tmp_path):
    exports.labelimg_yolo(tmp_path, SCENES)
    write(tmp_path / "val/classes.txt", "cat\ndog\n")
    assert "disagree" in refusal(tmp_path)


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    exports.roboflow_yolo(tmp_path, SCENES)
    write(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + "kpt_shape: [2, 2]\n")
    write(tmp_path / "valid/labels/d.txt", "1 0.375 0.625 0.75 0.75 0.1 0.3 0.2 0.4")
    assert scenes_in(loaded(tmp_path)) == SCENES["val"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["annotations"][0].update(category_id=55), "unknown class id 55"),
        (lambda c: c["annotations"][0].update(image_id=55), "image id 55"),
        (lambda c: c["annotations"][0].update(bbox=[5, 5, -2, 4]), "inverted"),
        (lambda c: c["annotations"][0].update(bbox=[5, 5, float("inf"), 4]), "not finite"),
        (lambda c: c["annotations"][0].update(bbox=[]), "four numbers"),
        (lambda c: c["annotations"][0].pop("bbox"), "has no 'bbox'"),
        (lambda c: c["images"][1].update(id=0), "two of the 'images'"),
        (lambda c: c["images"][1].update(file_name="gone.jpg"), "gone.jpg: the image is missing"),
        (lambda c: c["categories"][1].update(name=" "), "whose name is empty"),
        (lambda c: c.pop("categories"), "no list of 'categories'"),
    ],
)
def test_coco_faults(change, cause, tmp_path):
    exports.roboflow_coco(tmp_path, SCENES)
    path = tmp_path / "valid/_annotations.coco.json"
    content = json.loads(path.read_text())
    change(content)
    write(path, json.dumps(content))
    message = refusal(tmp_path)
    assert "valid/_annotations.coco.json" in message
    assert cause in message


def test_coco_outlines_and_loosely_typed_numbers_change_nothing(tmp_path):
    exports.roboflow_coco(tmp_path, SCENES)
    path = tmp_path / "valid/_annotations.coco.json"
    content = json.loads(path.read_text())
    first, second = content["annotations"]
    first.update(segmentation=[[1.5, 2, 3e-05], [4]], image_id=0.0, bbox=[str(value) for value in first["bbox"]])
    second.update(segmentation={"counts": [1, 2], "size": [48, 64]}, category_id=str(second["category_id"]))
    write(path, "\ufeff" + json.dumps(content, indent=2))
    assert scenes_in(loaded(tmp_path)) == SCENES["val"]


@pytest.mark.parametrize("text", ["", '{"images": [{"id"', "[" * 100_000], ids=["empty", "cut", "deep"])
def test_broken_json(text, tmp_path):
    exports.roboflow_coco(tmp_path, SCENES)
    write(tmp_path / "valid/_annotations.coco.json", text)
    assert "valid/_annotations.coco.json: the JSON is" in refusal(tmp_path)


@pytest.mark.parametrize("layout", [exports.labelimg_beside, exports.labelimg_yolo, exports.cvat_yolo, exports.vott])
@pytest.mark.parametrize("content", [None, b"", b"<html>"], ids=["missing", "empty", "corrupt"])
def test_a_missing_or_corrupt_picture_is_named(layout, content, tmp_path):
    layout(tmp_path, SCENES)
    (path,) = (path for path in tmp_path.rglob("d.*") if path.suffix in (".jpg", ".png"))
    path.unlink() if content is None else write(path, content)
    assert ("d.jpg: the image is missing" if content is None else f"{path}: the image is corrupt") in refusal(tmp_path)


def test_faulty_lists_are_named(tmp_path):
    exports.cvat_voc(tmp_path, SCENES)
    write(tmp_path / "ImageSets/Main/Validation.txt", "d\nnowhere\n")
    assert "Validation.txt: line 2 ('nowhere')" in refusal(tmp_path)
    write(tmp_path / "ImageSets/Main/Validation.txt", "d\n")
    write(tmp_path / "ImageSets/Main/Train.txt", "\n")
    assert "(train) is empty" in refusal(tmp_path)


GRADIENT = np.linspace(0, 255, 48 * 64).reshape(48, 64).astype(np.uint8)
COLOURED = Image.fromarray(
    np.dstack([GRADIENT, GRADIENT[::-1], np.sort(GRADIENT.T.reshape(48, 64), axis=1)[:1].repeat(48, 0)])
)


@pytest.mark.parametrize(
    ("name", "image", "grey"),
    [
        ("grey.jpg", Image.fromarray(GRADIENT), True),
        ("deep.png", Image.fromarray(GRADIENT.astype(np.uint16) * 257), True),
        ("cmyk.jpg", COLOURED.convert("CMYK"), False),
        ("alpha.png", COLOURED.convert("RGBA"), False),
        ("palette.png", COLOURED.quantize(256), False),
        ("plain.webp", COLOURED, False),
        ("plain.bmp", COLOURED, False),
        ("plain.tif", COLOURED, False),
    ],
)
def test_every_kind_of_picture_reads_as_rgb(name, image, grey, tmp_path):
    image.save(tmp_path / name, quality=98)
    expected = np.dstack([GRADIENT] * 3) if grey else np.asarray(image.convert("RGB"))
    for source in (tmp_path / name, Image.open(tmp_path / name)):
        assert abs(as_image(source).astype(int) - expected).mean() < 4


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_as_pillow_displays_them(orientation, suffix, tmp_path):
    COLOURED.save(path := tmp_path / f"a.{suffix}", exif=exif(orientation), quality=98)
    with path.open("rb") as file:
        displayed = ImageOps.exif_transpose(Image.open(file))
    assert read_header(path).displayed_size == displayed.size
    assert abs(read_image(path).astype(int) - np.asarray(displayed)).mean() < 1


@pytest.mark.parametrize(("stated", "expected"), [((48, 64), [48, 64]), ((0, 0), [48, 64]), ((64, 48), [64, 48])])
def test_boxes_belong_to_the_displayed_picture_unless_the_stated_size_says_otherwise(stated, expected, tmp_path):
    exports.labelimg_beside(tmp_path, SCENES)
    write_picture(tmp_path / "val/d.jpg", exif=exif(6))
    write(tmp_path / "val/d.xml", voc_xml(SCENES["val"]["d"], stated))
    index = loaded(tmp_path)
    assert index.image_sizes[0].tolist() == expected
    assert list(read_image(index.paths[0], index.orientations[0]).shape[1::-1]) == expected


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_picture_cut_short_is_never_half_read(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)).save(path)
    write(path, path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DetectorError, match=path.name):
        read_image(path)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_huge_picture_is_refused_by_its_header(side, tmp_path):
    content = bytearray(write_picture(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(DetectorError, match="over the limit"):
        read_image(write(tmp_path / "a.png", bytes(content)))
