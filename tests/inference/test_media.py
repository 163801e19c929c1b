import json
import os
import weakref

import cv2
import numpy as np
import pytest

from detector.errors import DetectorError
from detector.images import read_image
from detector.inference import media, sources
from detector.inference.media import MediaRun
from detector.inference.prediction import Prediction
from detector.inference.predictor import Prepared
from detector.inference.sources import find_sources
from tests.helpers import write, write_picture

FOUND = Prediction(np.array([[1.0, 2, 30, 40]]), np.array([0.9]), np.array([0]), ["two\nlines \udce9"])


class StandIn:
    """A predictor that finds one object in each image, and may fail at the second."""

    batch_size = 1

    def __init__(self, error=None):
        self.error, self.batches = error, 0

    def read(self, path):
        return read_image(path)

    def prepare(self, image):
        return Prepared(image[:1, :1].copy(), image.shape[1::-1], image)

    def predict_batch(self, batch):
        self.batches += 1
        if self.batches > 1 and self.error:
            raise self.error
        return [FOUND]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def predict(source, folder, error=None):
    folder.mkdir(exist_ok=True)
    MediaRun(StandIn(error), folder, draw=True, labels=None).run(find_sources(str(source)))
    return json.loads((folder / "detections.json").read_text())


@pytest.mark.parametrize("pattern", ["", "*"])
def test_every_file_is_read_or_named(pattern, tmp_path, monkeypatch):
    warnings = []
    for module in (media, sources):
        monkeypatch.setattr(module.log, "warning", lambda text, *values: warnings.append(text % values))
    read = ["a.jfif", "b.GIF", "c.avif", "d.mpo", os.fsdecode(b"caf\xe9.png"), "я" * 125 + ".png"]
    for name in read:
        write_picture(tmp_path / "in" / name)
    for name in ("e.heic", "f.txt", "g.jpg", "noext"):
        write(tmp_path / "in" / name, "other")
    records = predict(tmp_path / "in" / pattern, tmp_path / "out")
    assert {record["file"] for record in records} == {str(tmp_path / "in" / name) for name in read}
    assert records[0]["detections"][0]["class"] == FOUND.names[0]
    assert len(list((tmp_path / "out/annotated").iterdir())) == len(read)
    assert all(name in "".join(warnings) for name in ("e.heic: convert", "f.txt", "g.jpg", "noext"))


def test_a_video_whose_name_is_not_utf8_is_read_and_written(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (64, 48))
    writer.write(np.zeros((48, 64, 3), np.uint8))
    writer.release()
    source = (tmp_path / "a.mp4").rename(tmp_path / os.fsdecode(b"caf\xe9.mp4"))
    assert len(predict(source, tmp_path / "out")) == 1
    assert (tmp_path / "out/annotated" / source.name).stat().st_size > 0


@pytest.mark.parametrize("error", [None, KeyboardInterrupt, MemoryError])
def test_a_failed_run_leaves_the_good_results(error, tmp_path):
    pictures = [write_picture(tmp_path / "in" / name) for name in ("a.jpg", "b.jpg")]
    predict(tmp_path / "in", tmp_path / "out")
    good = contents(tmp_path / "out")
    for path in pictures:
        write_picture(path, color="red") if error else write(path, "broken")
    with pytest.raises(error or DetectorError):
        predict(tmp_path / "in", tmp_path / "out", error)
    assert contents(tmp_path / "out") == good


@pytest.mark.parametrize("link", ["folder", "symbolic", "hard", "detections"])
def test_a_source_is_never_overwritten_under_another_name(link, tmp_path):
    source, copy = write_picture(tmp_path / "in/a.jpg"), tmp_path / "out/annotated/a.jpg"
    before = source.read_bytes()
    (tmp_path / "out").mkdir()
    if link == "folder":
        copy.parent.symlink_to(source.parent)
    elif link == "detections":
        source = source.rename(tmp_path / "out/detections.json")
    else:
        copy.parent.mkdir()
        (copy.symlink_to if link == "symbolic" else copy.hardlink_to)(source)
    with pytest.raises(DetectorError, match="overwritten"):
        predict(source, tmp_path / "out")
    assert source.read_bytes() == before


def test_a_batch_does_not_hold_large_images_at_full_size(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "MAX_HELD_BYTES", 1000)
    decoded = []

    class Batching(StandIn):
        batch_size = 5

        def read(self, path):
            decoded.append(weakref.ref(image := read_image(path)))
            return image

        def predict_batch(self, batch):
            assert [reference() for reference in decoded] == [None] * 5
            yield from [FOUND] * len(batch)

    for number in range(5):
        write_picture(tmp_path / f"in/{number}.jpg")
    MediaRun(Batching(), tmp_path, draw=True, labels=None).run(find_sources(str(tmp_path / "in")))
    assert len([*(tmp_path / "annotated").iterdir()]) == 5
