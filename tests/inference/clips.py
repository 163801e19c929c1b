"""Small videos for tests."""

from fractions import Fraction

import av
import numpy as np

STEADY = [number / 25 for number in range(6)]
COLORS = [[(220, 40, 40), (40, 200, 60)], [(50, 60, 210), (128, 128, 128)]]


def quarters(size):
    """A picture with another colour in each corner."""
    rows, columns = (np.arange(side) * 2 // side for side in size[::-1])
    return np.array(COLORS, np.uint8)[rows][:, columns]


def corners(pixels):
    return pixels[np.ix_([5, -6], [5, -6])].astype(int)


def write_clip(path, times=STEADY, codec="libx264", size=(64, 48), turn=None, aspect=1, sound_seconds=0, **opening):
    path.parent.mkdir(parents=True, exist_ok=True)
    tick = Fraction(1, 25 if times[:6] == STEADY else 1000)
    with av.open(str(path.absolute()), "w", **opening) as file:
        stream = file.add_stream(codec, rate=25)
        context = stream.codec_context
        (context.width, context.height), context.pix_fmt, context.time_base = size, "yuv420p", tick
        context.sample_aspect_ratio = Fraction(aspect)
        if turn:
            stream.set_display_rotation(**turn)
        if sound_seconds:
            sound = file.add_stream("pcm_s16le", rate=8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(sound.encode(silence))
        for time in times:
            frame = av.VideoFrame.from_ndarray(quarters(size), format="rgb24")
            frame.pts, frame.time_base = round(time / tick), tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path
