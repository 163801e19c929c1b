"""Every download here is from a server on loopback."""

import hashlib
import io
import socket
import tarfile
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import pytest

from detector.datasets import archives, published
from detector.datasets.archives import Archive
from detector.errors import DetectorError
from detector.models.backbones import darknet
from detector.models.weights.files import hub_weights, weights_folder
from detector.runtime import downloads
from detector.runtime.downloads import download, verify_digest
from tests.datasets import exports
from tests.helpers import cli, free_port, mistake, serving, write

CONTENT = bytes(range(256)) * 2000
VERIFY = partial(verify_digest, algorithm="md5", start=hashlib.md5(CONTENT).hexdigest())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, int(self.headers["Range"][6:-1]) if self.server.ranges else 0
        server.requests.append((self.path, start))
        if (fault := server.faults.pop(0) if server.faults else None) == "silence":
            return self.rfile.read(1)  # Until the client gives up.
        if isinstance(fault, int):
            self.send_response(fault)
            if fault == 429:
                self.send_header("Retry-After", "7")
            return self.end_headers()
        if self.path not in server.files:
            return self.send_error(404)
        if not (body := server.files[self.path][start:]):
            return self.send_error(416)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: 1000 if fault == "stall" else server.cut_after])
        return self.rfile.read(1) if fault == "stall" else None

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40, "Content-Length": len(CONTENT)}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with serving(Handler) as server:
        server.files, server.requests, server.ranges, server.cut_after = {"/file": CONTENT}, [], True, None
        server.faults, server.waits = [], []
        monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=server.waits.append))
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server


def test_a_download_goes_on_for_as_long_as_it_makes_progress(server, tmp_path):
    server.cut_after = 50_000
    assert download([f"{server.url}/file"], tmp_path / "file", VERIFY).read_bytes() == CONTENT
    assert [start for _, start in server.requests] == list(range(0, len(CONTENT), 50_000))


def test_failures_are_retried_with_waits_that_start_again_after_progress(server, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    server.faults = [503, 429, "silence", 500, "stall", 502, 504]
    assert download([f"{server.url}/file"], tmp_path / "file", VERIFY).read_bytes() == CONTENT
    assert server.waits == [1, 7, 4, 8, 0, 1, 2]
    assert server.requests[-1] == ("/file", 1000)


@pytest.mark.parametrize(("status", "waits"), [(503, [1, 2, 4, 8, 16]), (404, []), (403, [])])
def test_a_lasting_failure_is_named_and_what_has_arrived_is_kept(status, waits, server, tmp_path):
    server.faults = [status] * 9
    kept = write(tmp_path / "file.part", CONTENT[:99])
    with pytest.raises(DetectorError, match=str(status)):
        download([f"{server.url}/file"], tmp_path / "file", VERIFY)
    assert (server.waits, kept.read_bytes()) == (waits, CONTENT[:99])


def test_getting_the_same_start_again_is_not_progress(server, tmp_path):
    server.ranges, server.cut_after = False, 1000
    with pytest.raises(DetectorError, match="closed after 1,000"):
        download([f"{server.url}/file"], tmp_path / "file", VERIFY)
    assert server.waits == [0, 1, 2, 4, 8, 16]


def test_a_time_out_on_connecting_is_retried(server, tmp_path, monkeypatch):
    connect = socket.create_connection

    def slow_at_first(*arguments):
        if len(server.waits) < 2:
            raise TimeoutError("timed out")
        return connect(*arguments)

    monkeypatch.setattr(socket, "create_connection", slow_at_first)
    assert download([f"{server.url}/file"], tmp_path / "file", VERIFY).read_bytes() == CONTENT
    assert server.waits == [1, 2]


@pytest.mark.parametrize("timeout", [10, 1_500_000_000])
def test_the_hubs_server_errors_are_retried(timeout, server, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", timeout)
    options = {"endpoint": server.url, "cache_dir": tmp_path / "hub", "token": False}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, **options))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    server.ranges, server.faults = False, [503, 500]
    server.files["/our/model/resolve/main/model.safetensors"] = CONTENT
    assert hub_weights("our/model").read_bytes() == CONTENT
    assert not server.faults


@pytest.mark.parametrize(
    ("left_over", "ranges"),
    [(CONTENT[:99], False), (b"junk", True), (CONTENT, True)],
    ids=["no ranges", "junk", "whole"],
)
def test_whatever_was_left_over_the_result_is_right(left_over, ranges, server, tmp_path):
    server.ranges = ranges
    write(tmp_path / "file.part", left_over)
    assert download([f"{server.url}/file"], tmp_path / "file", VERIFY).read_bytes() == CONTENT


def test_a_web_page_in_place_of_darknets_weights_sends_us_to_the_next_host(server, monkeypatch):
    server.files["/one/darknet19_448.conv.23"] = b"<html>Moved</html>"
    server.files["/two/darknet19_448.conv.23"] = (
        np.array([0, 2, 0, 0, 0], "<i4").tobytes() + np.ones(19_831_776, "<f4").tobytes()
    )
    monkeypatch.setattr(darknet, "WEIGHTS_HOSTS", [f"{server.url}/one", f"{server.url}/two"])
    backbone = darknet.Darknet19((16, 32))
    backbone.load_pretrained(None)
    assert all((parameter == 1).all() for parameter in backbone.parameters())


def test_offline_training_stops_and_says_which_file_goes_where(shapes_folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    nowhere = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(darknet, "WEIGHTS_HOSTS", [nowhere])
    message = mistake("train", "model=yolov2", "backbone=darknet19", "data=custom", f"data.root={shapes_folder}")
    assert f"put it at {weights_folder() / 'darknet19_448.conv.23'}" in message
    assert "data/VOCtrainval_06-Nov-2007.tar" in mistake("train", f"data.mirror={nowhere}")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", "empty")
    with pytest.raises(DetectorError, match=r"put it at .*checkpoints/vgg16\.tv_in1k\.safetensors"):
        hub_weights("timm/vgg16.tv_in1k")


def tar_of(folder):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.add(folder / "VOCdevkit", "VOCdevkit")
    return content.getvalue()


@pytest.fixture
def voc_server(server, tmp_path, monkeypatch):
    for split, images in {"trainval": exports.SCENES["train"], "test": {"d": exports.SCENES["val"]["d"]}}.items():
        exports.devkit(tmp_path / split, {split: images})
        server.files[f"/{split}.tar"] = content = tar_of(tmp_path / split)
        archive = Archive(f"{server.url}/{split}.tar", hashlib.md5(content).hexdigest())
        monkeypatch.setitem(published.VOC_ARCHIVES, f"2007/{split}", archive)
    return server


def test_evaluation_fetches_only_its_split_and_fetch_gets_the_rest(voc_server, tmp_path):
    write(tmp_path / "results/comp4_det_test_cat.txt", "d 0.9 1 13 48 48\n")
    assert "1.0000" in cli("eval", f"detections={tmp_path / 'results'}")
    assert voc_server.requests == [("/test.tar", 0)]
    for _ in range(2):
        assert "3 images, 3 boxes" in cli("fetch", "data=voc07", "backbone=tiny")
    assert voc_server.requests == [("/test.tar", 0), ("/trainval.tar", 0)]


def test_a_folder_of_archives_serves_as_a_mirror_and_is_verified(voc_server, tmp_path):
    write(tmp_path / "mirror/test.tar", voc_server.files["/test.tar"][:-1])
    source = published.VOC(str(tmp_path / "root"), [], "2007/test", mirror=str(tmp_path / "mirror"))
    with pytest.raises(DetectorError, match=r"mirror/test\.tar is damaged"):
        source.load("eval")
    write(tmp_path / "mirror/test.tar", voc_server.files["/test.tar"])
    assert len(source.load("eval")[0]) == 1
    assert not voc_server.requests


def test_an_interrupted_unpacking_is_done_again(voc_server, tmp_path, monkeypatch):
    source = published.VOC(str(tmp_path / "root"), "2007/trainval", "2007/test", mirror=None)
    source.fetch(["eval"])
    merge = archives._merge

    def interrupted(entry, destination):
        if entry.name == "a.jpg":
            raise KeyboardInterrupt
        merge(entry, destination)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archives, "_merge", interrupted)
        source.fetch(["train"])
    assert exports.scenes_in(source.load("train")[0]) == exports.SCENES["train"]


def test_coco_comes_from_its_zips_and_none_unpacks_outside_its_folder(server, tmp_path):
    def zipped(files):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return content.getvalue()

    exports.lay_out(tmp_path, exports.SCENES, "{split}2017/{stem}.jpg")
    labels = exports.coco_json(exports.SCENES["val"], {"dog": 18, "cat": 17})
    server.files["/annotations_trainval2017.zip"] = zipped(
        {"annotations/instances_val2017.json": labels, "../../out": "x"}
    )
    server.files["/val2017.zip"] = zipped(
        {f"val2017/{path.name}": path.read_bytes() for path in (tmp_path / "val2017").iterdir()}
    )
    (index,) = published.COCO(str(tmp_path / "coco"), [], "val2017", mirror=server.url).load("eval")
    assert exports.scenes_in(index) == exports.SCENES["val"]
    assert not (tmp_path / "out").exists()


def test_a_tar_cannot_unpack_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../../out"))
    archive = Archive("http://127.0.0.1/bad.tar", hashlib.md5((tmp_path / "bad.tar").read_bytes()).hexdigest())
    with pytest.raises(DetectorError, match="cannot be unpacked"):
        archive.provide(tmp_path / "root/marker", tmp_path / "root", mirror=str(tmp_path))
    assert not (tmp_path / "out").exists()
