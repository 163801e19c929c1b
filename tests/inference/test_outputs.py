"""`predict` never reads its own outputs, and leaves them whole and up to date."""

import json
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from detector.errors import DetectorError
from detector.inference.sources import find_sources
from detector.reports import folder
from detector.runtime.files import atomic_write, write_whole
from detector.settings.command import Command
from detector.settings.value import Settings
from tests.helpers import REPOSITORY, cli, write, write_picture
from tests.inference.clips import write_clip
from tests.inference.test_media import contents, predict

CHECKPOINT = f"checkpoint={REPOSITORY}/tests/golden/runs-0.3.0/fitted-ssd.pt"


def output_folder(verb, path, *files):
    return folder.OutputFolder(Command.parse(verb, []), Settings({"output_dir": path}), files)


def drawings():
    return sorted(str(path.relative_to("out/annotated")) for path in Path("out/annotated").rglob("*"))


@contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("output_dir", ["null", ".", "photos"])
def test_a_second_run_finds_only_the_photographs(output_dir):
    write_picture(Path("photos/a.jpg"))
    cli("predict", CHECKPOINT, "source=**/*.jpg", "labels=yolo", f"output_dir={output_dir}")
    assert len([*Path().rglob("*.jpg")]) == 3
    for source in ("**/*.jpg", "**", ".", "photos", "photos/**/*.jpg", f"{Path.cwd()}/**/*.jpg"):
        assert [found.path.resolve() for found in find_sources(source)] == [Path("photos/a.jpg").resolve()]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("**/*.jpg", ["annotated/mine.jpg", "images/mine.jpg"]),
        ("**/images/*.jpg", ["images/mine.jpg"]),
        ("runs/a/annotated", ["runs/a/annotated/a.jpg"]),
        ("runs/*/annotated/*.jpg", ["runs/a/annotated/a.jpg"]),
        ("runs/a/dataset/**/*.jpg", ["runs/a/dataset/images/a.jpg"]),
        ("runs/a", ["runs/a/annotated/a.jpg", "runs/a/dataset/images/a.jpg"]),
        ("samples.jpg", ["samples.jpg"]),
    ],
)
def test_an_output_is_read_only_if_it_is_named(source, expected):
    output_folder("predict", "runs/a", "annotated", "dataset").create()
    output_folder("train", ".", "samples.jpg").create()
    for name in ("runs/a/annotated/a", "runs/a/dataset/images/a", "samples", "annotated/mine", "images/mine"):
        write_picture(Path(f"{name}.jpg"))
    Path("link").symlink_to("runs/a/annotated")
    assert [str(found.path) for found in find_sources(source)] == expected
    with pytest.raises(DetectorError, match=r"name it: samples\.jpg"):
        find_sources("*.jpg")


def test_a_reused_folder_loses_our_stale_drawings_and_nothing_else():
    for name in ("old/a.jpg", "b.jpg", "edited.jpg"):
        write_picture(Path("first", name))
    write_clip(Path("first/c.ts"))
    predict("first", Path("out"))
    write(Path("out/annotated/kept.jpg"), Path("out/annotated/b.jpg").read_bytes())
    write(Path("out/annotated/edited.jpg"), "mine")
    predict(write_picture(Path("new.jpg")), Path("out"))
    assert drawings() == ["edited.jpg", "kept.jpg", "new.jpg"]

    before = contents(Path("out"))
    with pytest.raises(DetectorError, match=r"kept\.jpg is not as `predict` drew it"):
        predict(write_picture(Path("kept.jpg")), Path("out"))
    assert contents(Path("out")) == before


def test_a_run_that_draws_nothing_removes_stale_drawings_unless_it_reads_them():
    write_picture(Path("in/a.jpg")), write_picture(Path("in/b.jpg"))
    cli("predict", CHECKPOINT, "source=in", "output_dir=out")
    cli("predict", CHECKPOINT, "source=out/annotated/a.jpg", "output_dir=out", "draw=false")
    assert drawings() == ["a.jpg"]


def test_a_glob_that_climbs_is_drawn_inside_the_folder():
    write_picture(Path("in/deep/a.jpg")), write_picture(Path("b.jpg"))
    predict("in/*/../../b.jpg", Path("out"))
    assert drawings()[-1] == "deep/_/_/b.jpg"


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
@pytest.mark.parametrize("name", ["a.jpg", "a.mp4"])
def test_a_full_disk_is_an_error_and_leaves_the_earlier_results(name, share):
    source = (write_clip if name == "a.mp4" else write_picture)(Path(name))
    predict(source, Path("out"))
    before = contents(Path("out"))
    with pytest.raises(OSError, match="too large"), disk_full_at(int(share * len(before[Path("out/annotated", name)]))):
        predict(source, Path("out"))
    assert contents(Path("out")) == before


def test_two_writers_of_one_file_do_not_mix():
    path = Path("я" * 125 + ".json")
    with atomic_write(path) as first:
        first.write(b"the first, ")
        first.flush()
        write_whole(path, "the second, which is the longer of the two")
        assert path.read_text() == "the second, which is the longer of the two"
        first.write(b"whole")
    assert contents(Path()) == {path: b"the first, whole"}


def test_what_a_killed_writer_left_is_removed():
    for name in (".last.pt.0123456789abcdef.part", ".last.pt.mine.part"):
        os.utime(write(Path(name), "half"), (0, 0))
    write_whole(Path("last.pt"), "whole")
    assert {path.name for path in Path().iterdir()} == {"last.pt", ".last.pt.mine.part"}


def test_two_runs_into_one_folder_take_turns(monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(folder.log, "info", lambda *_: waiting.set())

    def second_run():
        with output_folder("predict", "out", "detections.json").writing() as path:
            write_whole(path / "detections.json", '"second"')

    with ThreadPoolExecutor() as pool, output_folder("predict", "out", "detections.json").writing() as path:
        pool.submit(second_run)
        assert waiting.wait(10)
        write_whole(path / "detections.json", '"first"')
    assert json.loads(Path("out/detections.json").read_text()) == "second"
