import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from detector.inference import video
from detector.inference.sources import find_sources
from detector.inference.video import VideoError, VideoReader, video_writer
from tests.helpers import REPOSITORY, write
from tests.inference.clips import COLORS, STEADY, corners, quarters, write_clip

UNSTEADY = [0, 0.04, 0.08, 0.5, 0.54, 1.2, 1.9, 2, 2.3, 2.66]


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(video.log, "warning", lambda text, *values: said.append(text % values))
    return said


def copy_of(path):
    with video_writer(Path("copy.mp4")) as add:
        for frame in VideoReader(path):
            add(frame)
    return av.open("copy.mp4")


def times_in(path):
    return [float(frame.time) for frame in VideoReader(path)]


def first_frame_by_opencv(name):
    return cv2.VideoCapture(name).read()[1][..., ::-1]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *[(name, "libx264") for name in ("a.ts", "a.MTS", "a.m2ts", "a.3gp", "a.avi", "a.h264", "rtp:1 %d.mp4")],
        *[("a.flv", "flv"), ("a.asf", "wmv2"), ("a.vob", "mpeg2video"), ("a.ogv", "libvpx")],
    ],
)
def test_each_container_gives_every_frame_at_its_time(name, codec, warnings):
    write_clip(Path(name), codec=codec)
    (source,) = find_sources("*")
    assert source.is_video
    assert times_in(source.path) == pytest.approx(STEADY)
    assert not warnings


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts", "a.flv"])
def test_a_variable_rate_keeps_its_times_and_its_length(name, warnings):
    with copy_of(write_clip(Path(name), UNSTEADY)) as copy:
        assert [frame.time for frame in copy.decode()] == pytest.approx(UNSTEADY)
        assert name != "a.mkv" or copy.duration == 2_700_000
    assert not warnings


def test_the_copy_is_what_browsers_play_with_the_same_colours():
    with copy_of(write_clip(Path("a.mkv"), codec="ffv1", size=(65, 49))) as copy:
        codec = copy.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 66, 50)
    content = Path("copy.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert np.abs(corners(first_frame_by_opencv("copy.mp4")) - COLORS).max() < 8


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_video_is_read_as_opencv_shows_it(degrees):
    (frame,) = VideoReader(write_clip(Path("a.mp4"), [0], turn={"degrees": degrees}))
    assert np.abs(frame.pixels.astype(int) - first_frame_by_opencv("a.mp4")).mean() < 1


def test_a_mirrored_video_is_not_upside_down():
    (frame,) = VideoReader(write_clip(Path("a.mp4"), [0], turn={"degrees": 0, "hflip": True}))
    assert np.abs(corners(frame.pixels) - corners(quarters((64, 48))[:, ::-1])).max() < 8


@pytest.mark.parametrize(("turn", "expected"), [(None, Fraction(4, 3)), ({"degrees": 90}, Fraction(3, 4))])
def test_wide_pixels_stay_wide(turn, expected):
    with copy_of(write_clip(Path("a.mp4"), turn=turn, aspect=Fraction(4, 3))) as copy:
        assert copy.streams.video[0].sample_aspect_ratio == expected


def test_joined_recordings_change_size_and_start_their_clock_again(warnings):
    parts = [write_clip(Path("part.ts"), size=size).read_bytes() for size in [(64, 48), (32, 48)]]
    joined = write(Path("joined.ts"), b"".join(parts))
    assert [frame.pixels.shape[1] for frame in VideoReader(joined)] == [64] * 6 + [32] * 6
    with copy_of(joined) as copy:
        frames = list(copy.decode())
    assert [frame.time for frame in frames] == pytest.approx([number / 25 for number in range(12)])
    last = frames[-1].to_ndarray(format="rgb24")
    assert last[:, :12].max() < 16
    assert np.abs(corners(last[:, 16:48]) - COLORS).max() < 16
    assert not warnings


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mov"])
def test_a_video_that_is_cut_short_gives_what_it_has_and_is_named(name, warnings):
    options = {"movflags": "+faststart"} if name == "a.mov" else {}
    path = write_clip(Path(name), [number / 25 for number in range(200)], "mpeg4", container_options=options)
    write(path, path.read_bytes()[: path.stat().st_size // 2])
    assert 10 < len(times_in(path)) < 190
    assert f"{name} states 8.0 s" in "".join(warnings)


def test_sound_that_outlasts_the_picture_is_no_loss(warnings):
    assert len(times_in(write_clip(Path("a.mkv"), sound_seconds=3))) == 6
    assert not warnings


def test_a_title_that_is_not_utf8_does_no_harm():
    path = write_clip(Path("a.avi"))
    write(path, path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(times_in(path)) == 6


@pytest.mark.parametrize("content", [b"", b"no video", bytes(5000), None])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
def test_a_file_with_no_frame_is_an_error_that_names_it(name, content):
    if content is not None:
        write(Path(name), content)
    with pytest.raises(VideoError, match=name):
        times_in(Path(name))


def test_pyav_is_not_imported_until_a_video_is_opened():
    program = "import sys, detector.inference.sources; assert 'av' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=REPOSITORY)
