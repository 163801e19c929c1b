"""What the user declared beats what is discovered."""

import pytest

from detector.errors import DetectorError
from tests.datasets.folders import CAT, CAT_ROW, DOG, DOG_ROW, IMAGE, VOC, YAML, YOLO, without

NIGHT = YOLO | {"images/night/n.jpg": IMAGE, "labels/night/n.txt": DOG_ROW + CAT_ROW}
DARKNET = {f"obj/{stem}.{suffix}": content for stem in "abcd" for suffix, content in [("jpg", IMAGE), ("txt", DOG_ROW)]}
DARKNET |= {"obj.names": "dog\n", "one.txt": "data/obj/a.jpg\ndata/obj/b.jpg\n"}


def inside(folder, files):
    return {f"{folder}/{path}": content for path, content in without(files, "data.yaml").items()}


def test_the_yaml_that_is_named_is_the_one_used(check):
    files = NIGHT | {"night.yaml": "train: images/night\nval: images/val\nnames: [wolf, lynx]"}
    found = check(files, root="night.yaml")
    assert (found.used_for("train"), found.summary["classes"]) == (["images/night/n.jpg"], ["lynx", "wolf"])
    found = check(files)
    assert found.uses["images/night/n.jpg"] == "unused"
    assert "night.yaml: it is not used, as another file describes the data: data.yaml" in found.warnings


def test_two_yamls_of_equal_standing_are_refused(check):
    files = without(NIGHT, "data.yaml") | {"day.yaml": YAML, "night.yaml": YAML.replace("s/train", "s/night")}
    with pytest.raises(DetectorError, match=r"day\.yaml and .*night\.yaml both describe the data"):
        check(files)


@pytest.mark.parametrize("root", ["", "obj.data"])
@pytest.mark.parametrize("name", ["two.txt", "test.txt"])
def test_darknets_valid_list_is_the_validation_split(name, root, check):
    entries = f"classes = 1\ntrain = data/one.txt\nvalid = data/{name}\nnames = data/obj.names\nbackup = backup/"
    found = check(DARKNET | {"obj.data": entries, name: "data/obj/c.jpg"}, root=root)
    assert found.uses == {"obj/a.jpg": "train", "obj/b.jpg": "train", "obj/c.jpg": "val", "obj/d.jpg": "unused"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "names: [dog, cat\ntrain: images", "the YAML is broken (line 1 to line 2"),
        ("pets.yml", "names:\n\t- dog", "the YAML is broken (line 2"),
        ("data.yaml", "train:images/train\nnames:[dog,cat]", "names no splits and no classes"),
        ("data.yaml", YAML.encode("utf-16"), "the file is UTF-16"),
    ],
)
def test_a_yaml_that_cannot_be_followed_is_refused_by_name(name, text, cause, check):
    with pytest.raises(DetectorError) as error:
        check(without(YOLO, "data.yaml") | {name: text})
    assert name in str(error.value)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        f"path: ../pets\n{YAML}",
        f"path: {{root}}/pets\n{YAML}",
        YAML.replace("images/", "../pets/images/"),
        YAML.replace("images/", "{root}/pets/images/"),
        "path: ../pets\ntrain: lists/a.txt\nval: lists/b.txt\nnames: [dog, cat]",
    ],
)
def test_a_yaml_may_be_kept_apart_from_the_data(text, tmp_path, check):
    lists = {"pets/lists/a.txt": "images/train/t1.jpg\nimages/train/t2.jpg", "pets/lists/b.txt": "images/val/v1.jpg"}
    files = inside("pets", YOLO) | lists | {"cfg/logo.png": IMAGE, "cfg/pets.yaml": text.format(root=tmp_path / "set")}
    found = check(files, root="cfg/pets.yaml")
    assert found.uses == {"images/train/t1.jpg": "train", "images/train/t2.jpg": "train", "images/val/v1.jpg": "val"}


@pytest.mark.parametrize(
    ("data", "text", "line"),
    [
        ("datasets/pets", f"path: ../datasets/pets\n{YAML}", ""),
        ("datasets/pets", YAML.replace("images/", "../datasets/pets/images/"), ""),
        ("datasets/pets", f"path: pets\n{YAML}", ""),
        ("yolov5/pets", f"path: pets\n{YAML}", ""),
        ("yolov5/pets", YAML.replace("images/", "./pets/images/"), ""),
        ("yolov5/pets", "train: pets/images\nval: pets/images/val\nnames: [dog, cat]", ""),
        ("yolov5/data/pets", YAML.replace("images/", "data/pets/images/"), ""),
        ("datasets/pets", "path: ../datasets/pets\ntrain: a.txt\nval: b.txt\nnames: [dog, cat]", "./"),
        ("datasets/pets", "train: data/a.txt\nval: data/b.txt\nnames: [dog, cat]", "../datasets/pets/"),
        ("datasets/pets", "train: data/a.txt\nval: data/b.txt\nnames: [dog, cat]", "{root}/datasets/pets/"),
        ("yolov5/pets", "train: data/a.txt\nval: data/b.txt\nnames: [dog, cat]", "pets/"),
        ("yolov5/pets", "train: a.txt\nval: b.txt\nnames: [dog, cat]", "pets/"),
    ],
)
def test_paths_may_start_at_the_projects_folder(data, text, line, tmp_path, check):
    files = inside(data, YOLO) | {"yolov5/data/pets.yaml": text, "yolov5/data/images/bus.jpg": IMAGE}
    files |= {"yolov5/data/coco.yaml": f"path: ../datasets/coco\n{YAML}", "yolov5/runs/labels/v1.txt": CAT_ROW}
    if line:
        folder = data if "path:" in text else "yolov5/data" if "data/a.txt" in text else "yolov5"
        start = f"{line.format(root=tmp_path / 'set')}images"
        files[f"{folder}/a.txt"] = f"{start}/train/t1.jpg\n{start}/train/t2.jpg\n"
        files[f"{folder}/b.txt"] = f"{start}/val/v1.jpg\n"
    found = check(files, root="yolov5/data/pets.yaml")
    assert found.errors == ""
    assert [path.rpartition("/")[2] for path in found.used_for("train")] == ["t1.jpg", "t2.jpg"]
    assert [found.objects(path) for path in found.used_for("val")] == [DOG]


def test_path_chooses_between_two_versions_of_a_set(check):
    found = check(YOLO | inside("v2", YOLO) | {"data.yaml": f"path: v2\n{YAML}"})
    assert found.used_for("train") == ["v2/images/train/t1.jpg", "v2/images/train/t2.jpg"]


def test_a_copy_of_a_set_does_not_follow_its_path_back_to_the_original(tmp_path, check):
    copy = inside("copy", YOLO) | {"copy/data.yaml": f"path: {tmp_path}/set/original\n{YAML}"}
    found = check(inside("original", YOLO) | copy | {"copy/labels/val/v1.txt": CAT_ROW}, root="copy/data.yaml")
    assert found.objects("images/val/v1.jpg") == CAT


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        ({"labels/train/classes.txt": "cat\ndog\n"}, "classes.txt: it is not used, and disagrees on which class"),
        ({"data.yaml": f"{YAML}nc: 3"}, "data.yaml: nc is not the number of names"),
        ({"data.yaml": f"{YAML}test: images/gone"}, "data.yaml: a split that it names is not in the data set"),
    ],
)
def test_what_contradicts_the_declaration_is_named(extra, warning, check):
    found = check(YOLO | extra)
    assert warning in found.warnings
    assert found.objects("images/train/t1.jpg") == DOG


def test_a_yaml_beside_voc_labels_is_followed_if_it_is_named(check):
    files = VOC | {"data.yaml": "train: val\nval: train"}
    assert "data.yaml: not used, because the labels are not YOLO's" in check(files).warnings
    assert check(files, root="data.yaml").used_for("train") == ["val/v1.jpg"]


def test_a_trainers_settings_are_no_declaration(check):
    settings = {"args.yaml": "val: true\nepochs: 3", "params.yaml": "train: 0.8\ntest: 0.2"}
    found = check(without(YOLO, "data.yaml") | {"classes.txt": "dog\ncat"} | settings)
    assert (found.errors, found.warnings) == ("", "")
