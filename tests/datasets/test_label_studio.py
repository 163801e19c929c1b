"""Label Studio's exports. The images are 64 x 48."""

import json

import pytest

from tests.datasets.folders import BOX, CAT, DOG, IMAGE

ALL = {"train": "all", "eval": "all"}
SIZE = {"original_width": 64, "original_height": 48}
PLACE = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0}
A_DOG = PLACE | {"rectanglelabels": ["dog"]}
A_CAT = {"x": 37.5, "y": 37.5, "width": 25, "height": 25, "rectanglelabels": ["cat"]}


def annotation(*values, size=SIZE, **fields):
    return {"result": [{"id": value.get("id"), "value": value, **size} for value in values], **fields}


def task(image, *annotations, **fields):
    return {"annotations": annotations, "data": {"image": image}, **fields}


@pytest.fixture
def export(check):
    def checked(*tasks, images=("a.jpg",)):
        return check(dict.fromkeys(images, IMAGE) | {"project-1.json": json.dumps(tasks)}, **ALL)

    return checked


@pytest.mark.parametrize(
    ("values", "box"),
    [
        ([A_DOG, {"choices": ["sunny"]}], BOX),
        ([A_DOG | {"y": 75, "height": -50}], BOX),
        ([PLACE | {"id": "r"}, PLACE | {"id": "r", "labels": ["dog"]}], BOX),
        ([{"points": [[25, 50], [50, 25], [75, 75]], "polygonlabels": ["dog"]}], BOX),
        # 32 x 24 pixels, swung down about its corner at (32, 12).
        ([A_DOG | {"x": 50, "rotation": 90}], (8, 12, 32, 44)),
        ([{"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "rotation": 90, "ellipselabels": ["dog"]}], (20, 8, 44, 40)),
    ],
)
def test_shapes_become_upright_boxes(values, box, export):
    found = export(task("a.jpg", annotation(*values)))
    assert (found.objects("a.jpg"), found.errors, found.warnings) == ([("dog", box)], "", "")


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0f6142fb-my_dog.jpg", "images/0f6142fb-my_dog.jpg"),
        ("/data/upload/3/0f6142fb-my_dog.jpg", "images/my_dog.jpg"),
        ("/data/upload/3/0f6142fb-my_dog.jpg", "my dog.jpg"),
        ("/data/local-files/?d=pets/day%202/a.jpg", "day 2/a.jpg"),
        ("https://store.invalid/pets/a.jpg?signature=b/c", "a.jpg"),
        ("s3://bucket/pets/a.jpg", "a.jpg"),
    ],
)
def test_an_image_is_found_by_its_address(address, file, export):
    assert export(task(address, annotation(A_DOG)), images=[file, "other/b.jpg"]).objects(file) == DOG


def test_percentages_hold_for_an_image_that_was_resized(export):
    found = export(task("a.jpg", annotation(A_DOG, size={"original_width": 640, "original_height": 480})))
    assert (found.objects("a.jpg"), found.warnings) == (DOG, "")


def test_only_what_people_submitted_is_a_label(export):
    found = export(
        task("a.jpg", annotation(A_DOG, updated_at="2025-02-01"), annotation(A_CAT, updated_at="2025-01-01")),
        task("b.jpg", annotation(A_CAT, ground_truth=True), annotation(A_DOG, updated_at="2025-01-01")),
        task("c.jpg", annotation()),
        task("d.jpg", annotation(was_cancelled=True)),
        task("e.jpg", predictions=[annotation(A_DOG)]),
        images=[f"{stem}.jpg" for stem in "abcde"],
    )
    assert [found.objects(f"{stem}.jpg") for stem in "abc"] == [DOG, CAT, []]
    assert found.used_for("unused") == ["d.jpg", "e.jpg"] and "the latest is used: task 1" in found.warnings


def test_the_minimal_export(export):
    found = export(
        {"img": "a.jpg", "label": [A_DOG | SIZE], "annotation_id": 1},
        {"img": "b.jpg", "box": [PLACE | SIZE], "label": [PLACE | SIZE | {"labels": ["dog"]}], "annotation_id": 2},
        {"img": "c.jpg", "annotation_id": 3},
        {"img": "d.jpg"},
        images=[f"{stem}.jpg" for stem in "abcd"],
    )
    assert [found.objects(f"{stem}.jpg") for stem in "abc"] == [DOG, DOG, []]
    assert (found.used_for("unused"), found.errors) == (["d.jpg"], "")


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (task("b.jpg", annotation(PLACE)), "a shape has no label: task 2"),
        (task("b.jpg", annotation(A_DOG | {"x": None})), "not a number: task 2"),
        (task("b.jpg", annotation({"rle": [1], "brushlabels": ["dog"]})), "brush masks"),
        (task(["a.jpg", "b.jpg"], annotation(A_DOG)), "task 2 must name one image"),
        (task("/data/upload/1/0f6142fb-a.jpg", annotation(A_DOG)), "two of its images are the same file"),
        (7, "task 2 is not laid out"),
    ],
)
def test_a_fault_is_named(faulty, cause, export):
    errors = export(task("a.jpg", annotation(A_DOG)), faulty, images=["a.jpg", "b.jpg"]).errors
    assert cause in errors and "project-1.json" in errors
