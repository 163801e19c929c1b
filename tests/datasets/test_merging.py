"""Boxes that two files label are never doubled."""

import pytest

from tests.datasets.folders import CAT, DOG, IMAGE, coco

SCENES = {"a": DOG, "b": CAT + DOG, "c": CAT, "d": []}
PICTURES = {f"{stem}.jpg": IMAGE for stem in SCENES}
ALL = {"train": "all", "eval": "all"}


def renamed(stems, rename, shift=0):
    return coco({s: [(rename(name), [side + shift for side in box]) for name, box in SCENES[s]] for s in stems})


@pytest.mark.parametrize("rename", [str, str.upper, "{}s".format, lambda name: "animal"])
@pytest.mark.parametrize("shift", [0, 0.6])
def test_files_for_each_image_give_way_to_the_file_for_the_set(rename, shift, check):
    copies = {f"{stem}.json": renamed(stem, rename, shift) for stem in SCENES}
    found = check(PICTURES | copies | {"set.json": coco(SCENES)}, **ALL)
    assert (found.errors, found.summary["classes"]) == ("", ["cat", "dog"])
    assert {stem: found.objects(f"{stem}.jpg") for stem in SCENES} == SCENES
    assert "a.json: not used, because it repeats the boxes" in found.warnings


@pytest.mark.parametrize(
    "others",
    [
        {"other.json": renamed("abcd", "{}s".format)},
        {"other.json": renamed("ab", lambda name: "animal", shift=1.5)},
        {"other.json": coco({"a": [("hound", DOG[0][1]), ("bird", (0, 0, 9, 9))], "c": [("bird", (0, 0, 9, 9))]})},
        {"a.json": renamed("a", "{}s".format), "c.json": coco({"c": [("cats", (0, 0, 9, 9))]})},
    ],
)
def test_other_files_that_label_the_same_objects_are_refused_until_one_is_named(others, check):
    files = PICTURES | others | {"set.json": coco(SCENES)}
    assert f"two files label the same objects: {next(iter(others))} and set.json" in check(files, **ALL).errors
    found = check(files, train="set.json", eval="set.json")
    assert (found.errors, found.objects("a.jpg")) == ("", DOG)


def test_two_objects_may_happen_to_share_a_box(check):
    dogs, cats = dict.fromkeys("abcd", DOG), dict.fromkeys("bcd", CAT) | {"a": [("cat", DOG[0][1])]}
    found = check(PICTURES | {"cats.json": coco(cats), "dogs.json": coco(dogs)}, **ALL)
    assert (found.errors, found.objects("a.jpg")) == ("", cats["a"] + DOG)
