"""Every tool's export gives the same index, and the splits are found as the docs say."""

import logging
import shutil

import numpy as np
import pytest

from detector.errors import DetectorError
from tests.datasets import exports
from tests.datasets.exports import LAYOUTS, SCENES, custom, scenes_in
from tests.helpers import write, write_picture

NAMES = ["Red Car", "猫", "no", "007", "a&b<c>", "x_y", "été", "${HOME}"]


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_scenes_back(layout, tmp_path):
    root = tmp_path / "my data v1.2 100% a=b é"
    layout(root, SCENES)
    write(root / "__MACOSX/train/._a.xml", b"\0\5")
    before = snapshot(root)
    train, scored = custom(root).load("train", "eval")
    assert train.classes == scored.classes == ["cat", "dog"]
    assert (scenes_in(train), scenes_in(scored)) == (SCENES["train"], SCENES["val"])
    assert snapshot(root) == before


@pytest.mark.parametrize("seed", range(5))
def test_the_three_formats_agree_on_random_scenes(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = rng.choice(NAMES, 1 if seed == 0 else 5, replace=False).tolist()

    def box():
        (x1, x2), (y1, y2) = (np.sort(rng.choice(4 * side + 1, 2, replace=False)) / 4 for side in (60, 44))
        return float(x1), float(y1), float(x2) + 1, float(y2) + 1

    scenes = {
        split: {
            f"{split}{n}": [(str(rng.choice(names)), box()) for _ in range(rng.integers(n == 0, 150 if n == 1 else 5))]
            for n in range(5)
        }
        for split in ("train", "val")
    }
    for layout in (exports.devkit, exports.cvat_coco, exports.roboflow_yolo):
        layout(tmp_path / layout.__name__, scenes)
        train, scored = custom(tmp_path / layout.__name__).load("train", "eval")
        assert train.classes == sorted(exports.classes_of(scenes))
        assert {"train": scenes_in(train), "val": scenes_in(scored)} == scenes


@pytest.mark.parametrize(
    "layout", [exports.labelimg_sibling, exports.roboflow_coco, exports.ultralytics, exports.cvat_yolo]
)
def test_pictures_with_one_name_in_two_splits_keep_their_own_labels(layout, tmp_path):
    scenes = {"train": {"1": SCENES["train"]["a"]}, "val": {"1": SCENES["val"]["d"]}}
    layout(tmp_path / "set", scenes)
    train, scored = custom(tmp_path / "set").load("train", "eval")
    assert {"train": scenes_in(train), "val": scenes_in(scored)} == scenes
    assert train.paths[0] != scored.paths[0]


def test_links_are_followed_but_not_in_circles(tmp_path):
    exports.labelimg_beside(tmp_path / "real", SCENES)
    (tmp_path / "set").mkdir()
    for split in SCENES:
        (tmp_path / "set" / split).symlink_to(tmp_path / "real" / split)
    (tmp_path / "set/train/up").symlink_to(tmp_path / "set")
    assert scenes_in(custom(tmp_path / "set").load("train")[0]) == SCENES["train"]


def listed(root, **lists):
    exports.lay_out(
        root,
        {"all": dict.fromkeys("abcdef", SCENES["train"]["a"])},
        "JPEGImages/{stem}.jpg",
        "Annotations/{stem}.xml",
    )
    for name, stems in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", "\n".join(stems))


def used(root, **settings):
    return tuple("".join(index.ids) for index in custom(root, **settings).load("train", "eval"))


@pytest.mark.parametrize(
    ("lists", "settings", "expected"),
    [
        ({"train": "abc", "val": "de", "trainval": "abcde"}, {}, ("abc", "de")),
        ({"train": "ab", "val": "c", "trainval": "cd", "test": "ef"}, {}, ("abd", "ef")),
        ({"trainval": "abcd", "val": "d"}, {}, ("abc", "d")),
        ({"test": "ef"}, {}, ("abcd", "ef")),
        ({"train": "abcd", "test": "def"}, {}, ("abc", "def")),
        ({"train": "ab", "val": "cd", "test": "ef"}, {"eval": "val"}, ("ab", "cd")),
        ({"train": "ab", "val": "cd", "test": "ef"}, {"train": "train"}, ("ab", "ef")),
        ({"day": "abc", "night": "de"}, {"train": ["day"], "eval": ["night"]}, ("abc", "de")),
        ({"train": "abc"}, {"train": "all", "eval": "all"}, ("abcdef", "abcdef")),
    ],
)
def test_splits(lists, settings, expected, tmp_path):
    listed(tmp_path, **lists)
    assert used(tmp_path, **settings) == expected


def test_lists_may_have_blank_lines_extensions_and_windows_paths(tmp_path):
    listed(tmp_path)
    write(tmp_path / "train.txt", "\ufeffa.jpg\r\n\r\n  b  \r\nC:\\set\\JPEGImages\\c.jpg\r\nc\r\n")
    write(tmp_path / "val.txt", "./JPEGImages/d.JPG\ne.xml\n\n")
    assert used(tmp_path) == ("abc", "de")


@pytest.mark.parametrize(
    "lists", [{}, {"default": "abcdef"}, {"train": "abcdef"}, {"train": "abcdef", "val": "abcdef"}]
)
def test_with_no_split_to_score_on_a_stated_and_lasting_hold_out_is_made(lists, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("detector"), "propagate", True)
    listed(tmp_path, **lists)
    with caplog.at_level(logging.INFO, "detector"):
        train, held = used(tmp_path)
    assert "1 of its 6 images are held out" in caplog.text
    assert (train, held) == ("abcde", "f")
    assert len({used(tmp_path, holdout_seed=seed) for seed in range(6)}) > 1


def test_named_classes_choose_and_order(tmp_path):
    exports.devkit(tmp_path, SCENES)
    assert custom(tmp_path, classes=["dog", "cat"]).load("eval")[0].labels.tolist() == [1, 0]
    assert scenes_in(custom(tmp_path, classes=["dog"]).load("eval")[0]) == {"d": [], "e e": SCENES["val"]["e e"]}
    with pytest.raises(DetectorError, match="Did you mean dog"):
        custom(tmp_path, classes=["dogs"]).load("eval")


def test_yolo_ids_are_named_by_the_user_or_by_themselves(tmp_path):
    exports.lay_out(tmp_path, SCENES, "{split}/{stem}.jpg", "{split}/{stem}.txt")
    assert custom(tmp_path).load("eval")[0].classes == ["0", "1"]
    assert scenes_in(custom(tmp_path, classes=["dog", "cat"]).load("eval")[0]) == SCENES["val"]


def test_two_formats_in_one_folder_must_be_chosen_between(tmp_path):
    exports.labelimg_yolo(tmp_path, SCENES)
    for split, images in SCENES.items():
        for stem, objects in images.items():
            write(tmp_path / split / f"{stem}.xml", exports.voc_xml(objects))
    with pytest.raises(DetectorError, match=r"data\.format"):
        custom(tmp_path).load("eval")
    for format in ("voc", "yolo"):
        assert scenes_in(custom(tmp_path, format=format).load("eval")[0]) == SCENES["val"]


def test_a_picture_with_no_label_counts_only_in_yolo_sets(tmp_path):
    for layout, folder in [
        (exports.labelimg_beside, "val"),
        (exports.roboflow_coco, "valid"),
        (exports.labelimg_yolo, "val"),
    ]:
        shutil.rmtree(tmp_path / "set", ignore_errors=True)
        layout(tmp_path / "set", SCENES)
        write_picture(tmp_path / "set" / folder / "bare.jpg")
        labels = custom(tmp_path / "set").read(["train", "eval"])
        is_yolo = layout is exports.labelimg_yolo
        assert ("bare" in [image.id for image in labels.roles["eval"].images]) == is_yolo
        assert any("bare.jpg" in problem.file for problem in labels.problems) != is_yolo


def test_reading_in_several_processes_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("detector.runtime.parallel.FILES_PER_TASK", 1)
    monkeypatch.setattr("detector.runtime.ranks.Process.cpus", 2)
    scenes = {"train": {f"t{n}": SCENES["train"]["a"] for n in range(5)}, "val": SCENES["val"]}
    exports.devkit(tmp_path, scenes)
    assert scenes_in(custom(tmp_path).load("train")[0]) == scenes["train"]
    write(tmp_path / "VOCdevkit/VOC2007/JPEGImages/t3.jpg", "")
    with pytest.raises(DetectorError, match=r"t3\.jpg: the image is corrupt"):
        custom(tmp_path).load("train")
