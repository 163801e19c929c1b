"""Cameras and network streams: naming them without their secrets, opening them, and stopping."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.errors import DetectorError
from detector.runtime.signals import stop_signals_go_to

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "tcp", "udp", "rtp")
TIMEOUT_SECONDS = 10
_URL = re.compile(r"(?s)\s*(?P<scheme>[A-Za-z][A-Za-z0-9+]+)://(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)")
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,3})")


@dataclass(frozen=True)
class Feed:
    """A video that may never end. As text, it is safe to show and to store."""

    title: str
    stem: str  # For the files that are made from it.
    address: str | int = field(repr=False)  # A URL, or a camera's number.

    def __str__(self) -> str:
        return self.title

    def open(self, av: Any) -> Any:
        if isinstance(self.address, int):
            return av.open(**_camera(av, self.address), timeout=TIMEOUT_SECONDS)
        # Over UDP, a reader that falls behind loses parts of frames.
        options = {"rtsp_flags": "prefer_tcp"} if self.address.startswith("rtsp") else {}
        return av.open(self.address, container_options=options, timeout=TIMEOUT_SECONDS)


def feed_of(source: object) -> Feed | None:
    """The feed that a URL or a camera's number stands for. A file or folder with a number for its name wins."""
    if isinstance(source, bool) or not isinstance(source, str | int):
        return None
    if camera := _CAMERA.fullmatch(str(source)):
        is_taken = isinstance(source, str) and (Path(source).is_file() or Path(source).is_dir())
        return None if is_taken else Feed(f"camera {camera[1]}", f"camera{camera[1]}", int(camera[1]))
    if not (url := _URL.fullmatch(str(source))):
        return None
    if (scheme := url["scheme"].lower()) not in SCHEMES:
        raise DetectorError(f"A stream's URL cannot start with {scheme}://. Choose from: {', '.join(SCHEMES)}.")
    # Cameras take passwords in the path and the query too. Before a later @, what looks like a host may be a password.
    title = f"{scheme}://{'...' if '@' in url['rest'] else url['host']}"
    return Feed(title, "stream", scheme + str(source)[url.end("scheme") :].strip())


def _camera(av: Any, number: int) -> dict[str, Any]:
    """The arguments with which FFmpeg opens a camera on this system."""
    if sys.platform == "darwin":  # Its default rate, 29.97, is one that cameras refuse.
        return {"file": str(number), "format": "avfoundation", "container_options": {"framerate": "30"}}
    if sys.platform == "win32":
        cameras = [device.name for device in av.enumerate_input_devices("dshow") if "video" in device.media_types]
        if number >= len(cameras):
            raise DetectorError(f"There is no camera {number}. They count from 0, and there are {len(cameras)}.")
        return {"file": f"video={cameras[number]}", "format": "dshow"}
    return {"file": f"/dev/video{number}", "format": "v4l2"}


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and its like only set the event, however often they come: what a feed showed cannot be read again."""
    event = threading.Event()
    with stop_signals_go_to(lambda *_: event.set()):
        yield event
