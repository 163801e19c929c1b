"""Strides, and streams from a server of the tests' own."""

import base64
import itertools
import json
import re
import signal
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pytest

import detector
from detector.errors import DetectorError
from detector.inference import live
from detector.inference.live import feed_of
from detector.inference.prediction import Prediction
from detector.inference.predictor import Predictor
from detector.inference.video import VideoReader
from tests.datasets.folders import encoded, scene
from tests.helpers import REPOSITORY, before_call, cli, mistake, serving
from tests.inference.clips import write_clip

MODEL = REPOSITORY / "tests/golden/runs-0.3.0/fitted-yolov2.pt"
PREDICT = "predict", f"checkpoint={MODEL}", "model.scale=image", "output_dir=found"
PICTURE = encoded(scene("live"))
PART = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(PICTURE), PICTURE)


class Camera(BaseHTTPRequestHandler):
    """Sends pictures without end, or as many as the path says and then nothing."""

    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'admin:hunter2').decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for _ in range(int(self.path[1:])) if self.path[1:].isdigit() else itertools.count():
                self.wfile.write(PART)
            self.rfile.read()

    def log_message(self, *_):
        pass


@pytest.fixture
def host():
    with serving(Camera) as server:
        yield f"127.0.0.1:{server.server_port}"


def records():
    return json.loads(Path("found/detections.json").read_text())


def times_in(path):
    with av.open(path) as file:
        return [frame.time for frame in file.decode(video=0)]


def test_a_stride_keeps_the_frames_numbers_and_times():
    write_clip(Path("a.mp4"), [0, 0.04, 0.08, 0.5, 0.54, 1.2, 1.9])
    cli(*PREDICT, "source=a.mp4", "stride=3")
    assert [(record["frame"], record["time"]) for record in records()] == [(0, 0), (3, 0.5), (6, 1.9)]
    assert times_in("found/annotated/a.mp4") == pytest.approx([0, 0.5, 1.9])
    assert "stride" in mistake(*PREDICT, "source=a.mp4", "stride=0")

    predictor, image = detector.load(MODEL, scale="image"), np.zeros((48, 64, 3), np.uint8)
    assert [found.frame for found in predictor.stream(["a.mp4", image, image], stride=4)] == [0, 4, None, None]
    with pytest.raises(DetectorError, match="stride must be"):
        predictor.stream("a.mp4", stride=0.5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_an_endless_stream_keeps_the_results_and_no_secret(number, host, monkeypatch):
    handler = signal.getsignal(number)
    monkeypatch.setattr(Predictor, "predict_batch", Predictor.predict_batch)  # So that it is put back.
    for call in (3, 4):
        before_call(Predictor, "predict_batch", call, lambda *_: signal.raise_signal(number))
    printed = cli(*PREDICT, f"source=http://admin:hunter2@{host}/hunter2?key=hunter2", "stride=2", "labels=voc")
    frames = [record["frame"] for record in records()]
    assert len(frames) >= 3 and frames == [*range(0, 2 * len(frames), 2)]
    assert len(times_in("found/annotated/stream.mp4")) == len([*Path("found").rglob("*.xml")]) == len(frames)
    assert records()[0]["file"] == f"http://{host}" and signal.getsignal(number) == handler
    written = [bytes(path) + path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in [printed.encode(), *written])


def test_a_stream_that_falls_silent_keeps_the_results(host, monkeypatch):
    monkeypatch.setattr(live, "TIMEOUT_SECONDS", 0.5)
    printed = cli(*PREDICT, f"source=http://admin:hunter2@{host}/150", "stride=50", "draw=false")
    assert [record["frame"] for record in records()] == [0, 50, 100]
    assert "could not be read to its end: nothing came" in printed


def test_a_stop_does_not_wait_for_the_next_frame(host):
    stop = threading.Event()
    frames = iter(VideoReader(feed_of(f"http://admin:hunter2@{host}/"), stride=10**9, stop=stop))
    next(frames)
    stop.set()
    assert not [*frames]


def test_a_wrong_password_is_not_shown(host):
    with pytest.raises(DetectorError, match=f"^http://{host}: .*401") as caught:
        next(detector.load(MODEL).stream(f"http://admin:hunter3@{host}/"))
    assert "hunter3" not in str(caught.value) and caught.value.__suppress_context__


def test_a_camera_is_answered_frame_by_frame(monkeypatch):
    monkeypatch.setattr(live, "_camera", lambda *_: {"file": "testsrc=size=64x48", "format": "lavfi"})
    predictor = detector.load(MODEL, batch_size=1000, scale="image")
    monkeypatch.setattr(predictor, "prepare", prepare := mock.Mock(wraps=predictor.prepare))
    found = [*itertools.islice(predictor.stream(0, stride=5), 2)]
    assert [(each.file, each.frame) for each in found] == [(None, 0), (None, 5)] and prepare.call_count == 2


@pytest.mark.parametrize(
    ("source", "title"),
    [
        ("RTSP://admin:se@cret@camera.invalid:554/live", "rtsp://camera.invalid:554"),
        ("rtsp://camera.invalid/user=admin&password=secret", "rtsp://camera.invalid"),
        ("rtsp://admin:se/cret@camera.invalid/", "rtsp://..."),
        ("http://camera.invalid?user=a@b&password=secret", "http://..."),
        ("/dev/video12", "camera 12"),
        ("0", "camera 0"),
        ("1", "None"),
        ("rtp:1.mp4", "None"),
    ],
)
def test_what_a_source_is_called(source, title):
    Path("1").mkdir()
    assert str(feed_of(source)) == title and "cret" not in repr(feed_of(source))


def test_other_protocols_are_refused():
    assert mistake(*PREDICT, "source=rstp://admin:secret@camera.invalid").startswith(
        "Error: A stream's URL cannot start with rstp://. Choose"
    )


def test_a_sweep_would_store_the_url(host):
    assert "takes no stream's URL" in mistake(*PREDICT, "-m", f"source=http://admin:hunter2@{host}/1", "stride=1,2")
    assert not [*Path().iterdir()]


def test_the_example_of_counting(monkeypatch):
    pytest.importorskip("trackers")

    def stream(source, stride):
        """Two objects cross x = 320 to the right and one to the left. One stands still, and some frames are empty."""
        for frame in range(0, 100, stride):
            lefts = np.array([200 + 3 * frame, 150 + 3 * frame, 420 - 3 * frame, 30])[: 4 * (frame not in (0, 50))]
            boxes = np.array([[x, 100 * row, x + 50, 100 * row + 60] for row, x in enumerate(lefts)], np.float32)
            yield Prediction(boxes.reshape(-1, 4), np.full(len(lefts), 0.6), lefts * 0, ["car"] * len(lefts))

    monkeypatch.setattr(detector, "load", lambda *_, **__: SimpleNamespace(stream=stream), raising=False)
    page = (REPOSITORY / "docs/python.md").read_text()
    exec(re.search(r"(?s)```python\n(import supervision.*?)```", page)[1], {"print": (printed := mock.Mock())})
    printed.assert_called_once_with(2, "went right, and", 1, "went left")
