"""Labels find their own images, and whatever is left over is named."""

import json

import pytest

from detector.datasets.discovery.matching import ImageFinder
from tests.datasets.exports import custom, voc_xml
from tests.datasets.folders import (
    CAT,
    COCO,
    DEVKIT,
    DOG,
    DOG_ROW,
    IMAGE,
    VOC,
    YOLO,
    coco,
    encoded,
    make,
    scene,
    without,
)
from tests.helpers import cli

TRAINED = ["images/train/t1.jpg", "images/train/t2.jpg"]


@pytest.mark.parametrize("files", [YOLO, VOC, DEVKIT, COCO], ids=["yolo", "voc", "devkit", "coco"])
def test_a_clean_set_has_no_problems(files, check):
    found = check(files | {"README.txt": "Pets.", ".DS_Store": b"\0", "__MACOSX/._t1.jpg": b"\0"})
    assert (found.errors, found.warnings) == ("", "")
    assert list(found.uses.values()) == ["train", "train", "val"]
    assert {*found.summary["unused"]} == {"README.txt", ".DS_Store", "__MACOSX/._t1.jpg"}


@pytest.mark.parametrize(
    ("label", "image"),
    [("caf%C3%A9", "café"), ("a b", "a%20b"), ("a", "A"), ("cafe\u0301", "café"), ("a ", "a")],
)
def test_names_that_certainly_agree_are_matched_in_every_format(label, image, check):
    variants = {
        "yolo": YOLO | {f"labels/train/{label}.txt": DOG_ROW, f"images/train/{image}.jpg": IMAGE},
        "voc": VOC | {f"train/{label}.xml": voc_xml(DOG), f"train/{image}.jpg": IMAGE},
        "coco": COCO | {"train.json": coco({"t1": DOG, "t2": CAT, label: DOG}), f"train/{image}.jpg": IMAGE},
    }
    for name, files in variants.items():
        found = check({f"{name}/{path}": content for path, content in files.items()}, root=name)
        assert (found.errors, found.warnings) == ("", "")
        assert found.objects(f"{'images/' * (name == 'yolo')}train/{image}.jpg") == DOG


@pytest.mark.parametrize("label", ["a.jpg.txt", "a.TXT"])
def test_a_label_file_may_keep_its_images_suffix_or_be_in_capitals(label, check):
    found = check(YOLO | {f"labels/train/{label}": DOG_ROW, "images/train/a.jpg": IMAGE})
    assert found.objects("images/train/a.jpg") == DOG


@pytest.mark.parametrize(
    ("files", "label"),
    [
        (YOLO | {"labels/train/a.txt": DOG_ROW}, "labels/train/a.txt"),
        (YOLO | {"labels/train/a.txt": ""}, "labels/train/a.txt"),
        (YOLO | {"labels/train/a.txt": DOG_ROW, "images/train/a.xyz": b"?"}, "labels/train/a.txt"),
        (YOLO | {"labels/spare/a.txt": DOG_ROW}, "labels/spare/a.txt"),
        (YOLO | {"labels/train/t1.txt.bak": DOG_ROW}, "labels/train/t1.txt.bak"),
        (DEVKIT | {"Annotations/a.xml": voc_xml(DOG)}, "Annotations/a.xml"),
        (COCO | {"backup.json": coco({"t1": CAT})}, "backup.json"),
    ],
)
def test_a_label_that_is_not_used_is_named(files, label, check):
    found = check(files)
    assert f"{label}: not used" in found.warnings
    assert (found.errors, found.summary["boxes"]) == ("", 3)


@pytest.mark.parametrize(
    ("label", "images"),
    [
        ("labels/train/a/f7.txt", ["images/train/b/f7.jpg"]),
        ("labels/val/f7.txt", ["images/train/f7.jpg"]),
        ("labels/train/ab.txt", ["images/train/AB.jpg", "images/train/Ab.jpg"]),
    ],
)
def test_a_doubtful_pair_is_not_made_and_its_image_is_no_background(label, images, check):
    found = check(YOLO | {label: DOG_ROW} | dict.fromkeys(images, IMAGE))
    assert (found.used_for("train"), found.used_for("unused")) == (TRAINED, images)
    assert f"{label}: not used" in found.warnings


def test_voc_labels_are_not_paired_across_parts_either(check):
    found = check(DEVKIT | {"Annotations/a/f7.xml": voc_xml(DOG), "JPEGImages/b/f7.jpg": IMAGE}, train="all")
    assert found.uses["JPEGImages/b/f7.jpg"] == "unused"
    assert "the image is missing; its labels are in Annotations/a/f7.xml" in found.errors


def test_a_pair_that_breaks_the_pattern_of_the_others_is_named(check):
    found = check(YOLO | {"labels/train/f7.txt": DOG_ROW, "images/train/new/f7.jpg": IMAGE})
    assert found.objects("images/train/new/f7.jpg") == DOG
    assert "labels/train/f7.txt: it is paired by its name alone" in found.warnings


def test_an_image_with_no_label_file_is_named_if_a_label_has_no_image(check):
    found = check(YOLO | {"labels/train/a_b.txt": DOG_ROW, "images/train/a b.jpg": IMAGE})
    assert "images/train/a b.jpg: the image has no label file" in found.warnings
    assert "labels/train/a_b.txt: not used" in found.warnings


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"images/train/t1.png": IMAGE}, "images/train/t1.jpg or to images/train/t1.png; rename or remove one"),
        ({"labels_old/train/t1.txt": DOG_ROW}, "labels_old/train/t1.txt: two files label one image"),
    ],
)
def test_rivals_for_one_name_are_refused(extra, message, check):
    found = check(YOLO | extra)
    assert message in found.errors
    assert "not used" not in found.warnings


@pytest.mark.parametrize("suffix", ["jfif", "gif", "avif", "mpo", "JPEG"])
def test_images_of_less_usual_types_keep_their_labels(suffix, check):
    found = check(YOLO | {f"images/train/a.{suffix}": IMAGE, "labels/train/a.txt": DOG_ROW})
    assert (found.uses[f"images/train/a.{suffix}"], found.objects(f"images/train/a.{suffix}")) == ("train", DOG)


def test_a_type_that_cannot_be_read_is_named(check):
    found = check(YOLO | {"images/train/a.heic": b"?", "labels/train/a.txt": DOG_ROW})
    assert (found.errors, found.uses["images/train/a.heic"]) == ("", "unused")
    assert "a.heic: not used, because images of its type are not read" in found.warnings


def test_a_training_split_that_has_lost_its_labels_is_refused(check):
    found = check(without(YOLO, "labels/train"))
    assert found.used_for("unused") == TRAINED
    assert "(train) is empty. Add its labels" in found.errors


@pytest.mark.parametrize(
    "image",
    [
        "images/train/@eaDir/t1.jpg/SYNOFILE_THUMB_M.jpg",
        "images/train/.ipynb_checkpoints/t1-checkpoint.jpg",
        "images/train/drawn/t1.jpg",
        "images/train_vis/t1.jpg",
        "images/train/t1.gif",
        "runs/detect/train/train_batch0.jpg",
    ],
)
@pytest.mark.parametrize("files", [YOLO, without(YOLO, "data.yaml")], ids=["declared", "found"])
def test_thumbnails_and_drawn_copies_are_left_out_and_named(files, image, check):
    found = check(files | {image: IMAGE})
    assert (found.used_for("train"), found.used_for("unused"), found.errors) == (TRAINED, [image], "")
    assert f"{image}: not used" in found.warnings


def test_a_folder_that_cannot_be_opened_is_named(check, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, _: "lost+found" not in path)
    assert "lost+found/: not used, because the folder cannot be opened" in check(YOLO | {"lost+found/": ""}).warnings


@pytest.mark.parametrize("folder", ["#recycle", "$RECYCLE.BIN", ".Trash-1000"])
def test_deleted_files_are_not_trained_on(folder, check):
    found = check(VOC | {f"{folder}/train/a.jpg": IMAGE, f"{folder}/train/a.xml": voc_xml(DOG)})
    assert found.used_for("unused") == [f"{folder}/train/a.jpg"]


def test_an_image_that_is_labelled_in_another_format_is_no_background(check):
    found = check(YOLO | {"images/train/a.jpg": IMAGE, "labels/train/a.xml": voc_xml(DOG)}, format="yolo")
    assert found.used_for("train") == TRAINED
    assert "a.jpg: not used, because its labels are in another format (labels/train/a.xml)" in found.warnings


def test_a_folder_of_backgrounds_needs_no_label_files(check):
    found = check(YOLO | {"images/train/backgrounds/a.jpg": IMAGE})
    assert found.uses["images/train/backgrounds/a.jpg"] == "train"
    assert "a.jpg: the image has no label file, so it is taken to have no objects" in found.warnings


@pytest.mark.parametrize("folder", ["AnnotationsVisualization", "masks", "JPEGImages/preview"])
def test_voc_images_are_read_from_jpegimages(folder, check):
    copies = [f"{folder}/{stem}.jpg" for stem in ("t1", "t2", "v1")]
    found = check(DEVKIT | dict.fromkeys(copies, IMAGE))
    assert (found.errors, found.used_for("unused")) == ("", copies)
    assert found.objects("JPEGImages/t2.jpg") == CAT


def test_coco_files_of_different_classes_are_merged(check):
    files = {"cats.json": coco({"a": CAT, "b": CAT}), "dogs.json": coco({"b": DOG, "c": DOG})}
    found = check(files | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], IMAGE), train="all", eval="all")
    assert [found.objects(f"{stem}.jpg") for stem in "abc"] == [CAT, CAT + DOG, DOG]
    assert (found.errors, found.warnings) == ("", "")


def test_two_versions_of_a_coco_file_are_refused_until_one_is_named(check):
    files = COCO | {"train_old.json": coco({"t1": [("dog", (0, 0, 9, 9))]})}
    assert "train.json and train_old.json. Remove one, or name the one to use" in check(files).errors
    found = check(files, train="train.json")
    assert (found.errors, found.objects("train/t1.jpg")) == ("", DOG)
    assert "train_old.json: not used" in found.warnings


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "list"])
def test_many_folders_that_each_hold_one_name_take_linear_time(format, tmp_path, monkeypatch):
    stems, content = [f"scene{n}/image" for n in range(300)], encoded(scene(""))
    labels = {
        "voc": {f"{stem}.xml": voc_xml(DOG) for stem in stems},
        "yolo": {f"labels/{stem}.txt": DOG_ROW for stem in stems},
        "coco": {"all.json": coco(dict.fromkeys(stems, DOG))},
        "list": {f"{stem}.txt": DOG_ROW for stem in stems} | {"val.txt": "\n".join(f"{s}.jpg" for s in stems)},
    }
    make(tmp_path / "set", labels[format] | {f"{stem}.jpg": content for stem in stems})
    compared, namesakes = [], ImageFinder.namesakes
    monkeypatch.setattr(ImageFinder, "namesakes", lambda *given: compared.append(namesakes(*given)) or compared[-1])
    images = custom(tmp_path / "set", train="all", eval="all").read(["eval"]).roles["eval"].images
    assert [(image.id, len(image.objects)) for image in images] == [(f"{stem}.jpg", 1) for stem in sorted(stems)]
    assert sum(map(len, compared)) <= 4 * len(stems)


def test_check_json_gives_each_picture_its_use(tmp_path):
    extra = {"images/test/x.jpg": IMAGE, "labels/test/x.txt": DOG_ROW, "logo.png": IMAGE}
    root = make(tmp_path / "set", YOLO | extra | {"data.yaml": YOLO["data.yaml"] + "test: images/test"})
    printed = cli("check", "data=custom", f"data.root={root}", "backbone=tiny", f"output_dir={tmp_path / 'out'}")
    assert json.loads((tmp_path / "out/check.json").read_text())["pictures"] == dict.fromkeys(TRAINED, "train") | {
        "images/val/v1.jpg": "val",
        "images/test/x.jpg": "test",
        "logo.png": "unused",
    }
    assert "logo.png: not used" in printed
