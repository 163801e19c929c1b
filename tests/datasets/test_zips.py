"""data.root=FILE.zip"""

import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import detector
from detector.datasets import zips
from detector.errors import DetectorError
from tests.datasets.folders import CAT, IMAGE, YOLO, Checked, encoded, scene


def zipped(files, name="pets.zip", compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(name, "w", compression) as archive:
        for path, content in files.items():
            archive.writestr(path, encoded(scene(path[-6:])) if content is IMAGE else content)
    return Path(name).absolute()


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("rename", [str, "test_data/{}".format, lambda path: path.replace("/", "\\")])
def test_a_zip_is_read_as_its_folder_is(rename):
    found = Checked(zipped({rename(path): content for path, content in YOLO.items()} | {"__MACOSX/._x": ""}))
    assert found.uses == {"images/train/t1.jpg": "train", "images/train/t2.jpg": "train", "images/val/v1.jpg": "val"}
    assert (found.objects("images/train/t2.jpg"), found.errors, found.warnings) == (CAT, "", "")
    assert [*Path().iterdir()] == [Path("pets.zip")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_that_are_not_marked_as_utf_8(encoding):
    name = "café.txt".encode(encoding)
    path = zipped({"x" * len(name): ""})
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))
    assert (zips.unpacked(path) / "café.txt").exists()


def test_a_zip_is_unpacked_once_for_each_content(monkeypatch):
    first = zips.unpacked(zipped({"a.txt": "one"}))
    assert (zips.unpacked(zipped({"a.txt": "two"})) / "a.txt").read_text() == "two"
    monkeypatch.delattr(zips, "_extract")
    assert zips.unpacked(zipped({"a.txt": "one"})) == first


def link():
    entry = zipfile.ZipInfo("images")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../../../x.txt": ""}, "leads outside"),
        ({"a\\..\\..\\x.txt": ""}, "leads outside"),
        ({"C:/x.txt": ""}, "leads outside"),
        ({link(): ".."}, "symbolic link"),
        ({"a": "", "a/b": ""}, "the place of another file"),
        ({"a/b": "1", "a\\b": "2"}, "two different files"),
        ({"zeros": bytes(2 << 20)}, "over 100 times its size"),
        ({"a/" * 400 + "b": ""}, "over 100 times its size"),
    ],
)
def test_a_harmful_zip_leaves_nothing(files, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "HARMLESS_BYTES", 1 << 20)
    with pytest.raises(DetectorError, match=f"pets.zip.*{cause}"):
        zips.unpacked(path := zipped({"first.txt": ""} | files))
    assert files_in(tmp_path) == {path}


def test_an_absolute_path_is_refused(tmp_path):
    with pytest.raises(DetectorError, match="leads outside"):
        zips.unpacked(zipped({f"{tmp_path}/x.txt": ""}))


@pytest.mark.parametrize("damage", [lambda whole: whole[:-30], lambda whole: whole.replace(b"second", b"SECOND")])
def test_a_damaged_zip_leaves_nothing(damage, tmp_path):
    path = zipped({"a.txt": "first", "b.txt": "second"}, compression=zipfile.ZIP_STORED)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DetectorError, match=r"pets\.zip is damaged or cut short"):
        zips.unpacked(path)
    assert files_in(tmp_path) == {path}


@pytest.mark.slow
def test_resuming_and_scoring_find_the_zip_again(tmp_path, monkeypatch):
    zipped(YOLO)
    small = "backbone=tiny", "fit=false", "model.size=64", "trainer.batch_size=2", "trainer.workers=0"
    output = f"output_dir={tmp_path / 'run'}"
    detector.train("data=custom", "data.root=pets.zip", *small, "trainer.steps=1", "evaluation.report=false", output)
    shutil.rmtree(tmp_path / "torch")
    monkeypatch.chdir(tmp_path)
    run = detector.train(output, "trainer.steps=2")
    scored = detector.evaluate(f"checkpoint={run.checkpoint}", "evaluation.report=false")
    assert run.metrics["step"] == 2 and scored.settings["data"]["root"] == str(tmp_path / "cwd/pets.zip")
