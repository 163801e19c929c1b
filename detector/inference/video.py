"""Reading and writing video with PyAV, which is imported late so that all else runs without it."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from detector.errors import DetectorError
from detector.inference.live import TIMEOUT_SECONDS, Feed

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf", ".flv",
    ".ts", ".mts", ".m2ts", ".m2t", ".tod", ".mpg", ".mpeg", ".mpe", ".m1v", ".m2v", ".vob", ".mod", ".ogv", ".ogm",
    ".mxf", ".dv", ".dav", ".rm", ".rmvb", ".wtv", ".nut", ".ivf", ".y4m", ".mjpeg", ".mjpg",
    ".h264", ".264", ".h265", ".265", ".hevc",
)  # fmt: skip
SOURCE_CODE_SUFFIXES = (".ts", ".mts", ".mod")  # TypeScript and Go use them too.
DEFAULT_FPS = 25
MAX_GAP_SECONDS = 3600  # A longer gap between two frames is a jump of the clock, as where recordings were joined.
TICK = Fraction(1, 90_000)  # Seconds: the unit of time in the videos that we write.
# These containers store when a frame is decoded, and FFmpeg's guess of when it is shown can be out of order.
_DECODING_TIMES_ONLY = ("avi", "asf")
# The BT.601 matrix is what the conversion from RGB uses. Players guess another for a large video that does not say so.
_H264_OPTIONS = {"preset": "veryfast", "crf": "21", "bf": "0", "colorspace": "smpte170m", "color_range": "tv"}


class Frame(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) RGB uint8, turned as it is displayed.
    number: int
    time: Fraction  # Seconds since the first frame.
    duration: Fraction  # Seconds, with those of the frames that a stride passes over.
    pixel_aspect: Fraction  # The width of a pixel over its height.


class VideoError(DetectorError):
    """No frame of a video can be read."""


def is_video(path: Path) -> bool:
    """Going by its name, and where source code has such names too, by whether it holds a byte that text does not."""
    if path.suffix.lower() in SOURCE_CODE_SUFFIXES:
        with suppress(OSError), path.open("rb") as file:  # Reading it as a video names the cause.
            return b"\0" in file.read(1 << 16)
    return path.suffix.lower() in VIDEO_SUFFIXES


class VideoReader:
    """Every `stride`th frame of a file or a feed. Those that decode are used, and a warning tells of the rest."""

    def __init__(self, source: Path | Feed, stride: int = 1, stop: Event | None = None) -> None:
        """Once `stop` is set, the video ends as if it had no more frames."""
        self.source, self.stride, self._stop, self._av = source, stride, stop or Event(), _import_av()
        self._unreadable = VideoError(f"{source}: the video is corrupt, or its codec is not supported")
        try:
            # An absolute path, because FFmpeg takes `name:` at the start for a protocol.
            self._container = (
                source.open(self._av) if isinstance(source, Feed) else self._av.open(str(source.absolute()))
            )
        except self._av.FFmpegError as error:
            # The error's own text has a feed's whole URL.
            if isinstance(source, Feed) or isinstance(error, FileNotFoundError | PermissionError):
                raise VideoError(f"{source}: the video cannot be read ({self._cause(error)})") from None
            raise self._unreadable from error
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            raise self._unreadable
        # Decoding several frames at once is faster, but delays each.
        self._stream.codec_context.thread_type = "SLICE" if isinstance(source, Feed) else "AUTO"
        self._usual_duration = 1 / Fraction(self._stream.guessed_rate or DEFAULT_FPS)
        self.stated_seconds = self._stated_seconds()

    def __iter__(self) -> Iterator[Frame]:
        to_rgb, last_stamp = self._av.video.reformatter.VideoReformatter(), None
        time = duration = Fraction(0)
        with self._container:
            by_decoding_time = self._container.format.name in _DECODING_TIMES_ONLY
            time_base, aspect = Fraction(self._stream.time_base), Fraction(self._stream.sample_aspect_ratio or 1)
            for number, decoded in enumerate(self._decoded()):
                stamp = decoded.dts if by_decoding_time else decoded.pts
                if number == 0:
                    transposed, flipped_axes = _display_turn(decoded)
                gap = Fraction(0) if stamp is None or last_stamp is None else (stamp - last_stamp) * time_base
                time += gap if 0 < gap <= MAX_GAP_SECONDS else duration
                duration, last_stamp = max(decoded.duration, 0) * time_base or self._usual_duration, stamp
                if number % self.stride:  # It had to be decoded, since later frames build on it.
                    continue
                pixels = to_rgb.reformat(decoded, format="rgb24").to_ndarray()
                pixels = np.ascontiguousarray(np.flip(pixels.swapaxes(0, 1) if transposed else pixels, flipped_axes))
                yield Frame(pixels, number, time, duration * self.stride, 1 / aspect if transposed else aspect)

    def _decoded(self) -> Iterator[Any]:
        frames, is_damaged, start, end = 0, False, 0.0, 0.0
        for packet in self._packets():
            # Sound counts too, since the length that a file states is that of its longest stream.
            if packet is not None and (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                start = min(start, float(stamp * packet.time_base))
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet is None or (packet.size and packet.stream_index == self._stream.index):
                try:
                    decoded = self._stream.decode(packet)
                except self._av.FFmpegError:
                    decoded, is_damaged = [], True
                frames += len(decoded)
                yield from decoded
        if self._stop.is_set():
            return
        if not frames:
            raise self._unreadable
        if end - start + 2 * self._usual_duration < 0.95 * self.stated_seconds:
            log.warning(
                "%s states %.1f s, but only %.1f s could be read.", self.source, self.stated_seconds, end - start
            )
        elif is_damaged:
            log.warning("%s is damaged, and some of its frames could not be read.", self.source)

    def _packets(self) -> Iterator[Any]:
        """Ends with None, which asks the decoder for the frames that it still holds."""
        try:
            # Asked at each packet, since a feed may go on sending sound with no pictures.
            yield from takewhile(lambda _: not self._stop.is_set(), self._container.demux())
        except self._av.FFmpegError as error:
            log.warning("%s could not be read to its end: %s.", self.source, self._cause(error))
        yield None

    def _cause(self, error: Any) -> str:
        timed_out = isinstance(error, self._av.ExitError)
        return f"nothing came for {TIMEOUT_SECONDS} seconds" if timed_out else error.strerror

    def _stated_seconds(self) -> float:
        """Returns 0 if the file does not say. For an AVI that is cut short, only its count of frames still tells."""
        is_guess = self._container.duration_estimation_method == "bitrate"
        seconds = 0 if is_guess else (self._container.duration or 0) / self._av.time_base
        is_avi = self._container.format.name == "avi"
        return max(seconds, float(self._stream.frames * self._stream.time_base) if is_avi else 0)


def _display_turn(frame: Any) -> tuple[bool, tuple[int, ...]]:
    """Returns whether a player transposes the frames, and which axes it then reverses."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, ()
    (x_to_x, x_to_y), (y_to_x, y_to_y) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    transposed = abs(x_to_y) > abs(x_to_x)
    directions = (x_to_y, y_to_x) if transposed else (y_to_y, x_to_x)
    return transposed, tuple(axis for axis, direction in enumerate(directions) if direction < 0)


@contextmanager
def video_writer(path: Path) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that adds a frame to an MP4 file that browsers play: H.264 in yuv420p, with its index first."""
    av = _import_av()
    try:
        with av.open(str(path.absolute()), "w", format="mp4", container_options={"movflags": "+faststart"}) as file:
            encoder = _Encoder(av, file)
            yield encoder.add
            encoder.finish()
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise OSError(error.errno, os.strerror(error.errno or 0), str(path)) from error
        raise DetectorError(
            f"Cannot write the video {path.name}: {error.strerror}. draw=false writes detections.json alone."
        ) from error


class _Encoder:
    def __init__(self, av: Any, container: Any) -> None:
        self._av, self._container = av, container
        self._to_yuv = av.video.reformatter.VideoReformatter()
        self._stream: Any = None
        self._last_tick = -1

    def add(self, frame: Frame) -> None:
        pixels = frame.pixels
        if self._stream is None:
            self._start(frame)
        if (size := pixels.shape[1::-1]) != self._size:  # An MP4 has one size, so a later one is fitted into the first.
            pixels = np.asarray(ImageOps.pad(Image.fromarray(pixels), size := self._size))
        if size[0] % 2 or size[1] % 2:  # yuv420p stores colour for blocks of 2 x 2 pixels.
            pixels = np.pad(pixels, [(0, size[1] % 2), (0, size[0] % 2), (0, 0)], mode="edge")
        picture = self._to_yuv.reformat(self._av.VideoFrame.from_ndarray(pixels, format="rgb24"), format="yuv420p")
        picture.pts = self._last_tick = max(round(frame.time / TICK), self._last_tick + 1)
        picture.time_base, picture.duration = TICK, round(frame.duration / TICK)
        self._container.mux(self._stream.encode(picture))

    def finish(self) -> None:
        if self._stream is not None:
            self._container.mux(self._stream.encode())

    def _start(self, first: Frame) -> None:
        self._size = first.pixels.shape[1::-1]
        rate = (1 / first.duration).limit_denominator(1001)
        self._stream = self._container.add_stream("libx264", rate=rate or None, options=_H264_OPTIONS)
        codec = self._stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self._size)
        codec.pix_fmt, codec.time_base, codec.sample_aspect_ratio = "yuv420p", TICK, first.pixel_aspect
        codec.thread_type = "AUTO"


def _import_av() -> Any:
    try:
        import av
    except ModuleNotFoundError:
        raise DetectorError("Videos need PyAV: pip install av") from None
    return av
