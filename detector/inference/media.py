"""Predicting on files, and writing annotated copies and detections.json."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import batched
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from detector.drawing import as_jpeg
from detector.errors import DetectorError
from detector.images import ImageError
from detector.inference.drawings import Drawings
from detector.inference.labels import LabelWriter
from detector.inference.prediction import Prediction
from detector.inference.predictor import Predictor, Prepared
from detector.inference.sources import Source
from detector.inference.video import Frame, VideoError, VideoReader, video_writer
from detector.runtime.console import progress
from detector.runtime.files import atomic_write
from detector.runtime.parallel import map_ahead

log = logging.getLogger(__name__)

DETECTIONS_FILE = "detections.json"
MAX_HELD_BYTES = 12 << 20  # A larger image is read again for drawing, so that no batch of them is in memory.
Record = dict[str, Any]


class _Picture(NamedTuple):
    source: Source
    prepared: Prepared
    frame: Frame | None = None


class MediaRun:
    """One pass over some files. A file that cannot be read is named and passed over."""

    def __init__(
        self,
        predictor: Predictor,
        folder: Path,
        draw: bool,
        labels: LabelWriter | None,
        stride: int = 1,
        stop: Event | None = None,
    ) -> None:
        """`stride` and `stop` are those of `VideoReader`."""
        self.stride, self.stop = stride, stop
        self.predictor, self.folder, self.draw, self.labels = predictor, folder, draw, labels
        self.failures = self.frames = self.objects = 0

    def run(self, sources: list[Source]) -> None:
        """Earlier results are replaced only by complete ones, with at least one image or frame."""
        self._drawings = Drawings(self.folder, sources, self.draw)
        self._drawings.refuse_source(self.folder / DETECTIONS_FILE)
        with atomic_write(self.folder / DETECTIONS_FILE) as file, self._drawings.replacing():
            file.write(b"[")
            for number, record in enumerate(self._records(sources)):
                file.write(b",\n" if number else b"\n")
                file.write(json.dumps(record).encode())
            if not self.frames:
                raise DetectorError(f"{sources[0].place} could not be read, and nor could any other source.")
            file.write(b"\n]\n")
            file.flush()  # A full disk must show before the drawings are replaced.

    def _records(self, sources: list[Source]) -> Iterator[Record]:
        images = [source for source in sources if not source.is_video]
        with progress("Predicting", len(images)) as advance:
            readable = filter(None, map_ahead(self._read, images))
            for picture, found in map_ahead(self._save, self._predict(readable)):
                advance(1)
                yield self._record(picture, found)
        self.failures = len(images) - self.frames
        for source in sources:
            if source.is_video:
                try:
                    yield from self._video_records(source)
                except VideoError as error:
                    self.failures += 1
                    log.warning("Passed over %s.", error)

    def _read(self, source: Source) -> _Picture | None:
        try:
            image = self.predictor.read(source.path)
        except ImageError as error:
            log.warning("Passed over %s.", error)
            return None
        is_held = self.draw and image.nbytes <= MAX_HELD_BYTES
        return _Picture(source, self.predictor.prepare(image)._replace(original=image if is_held else source.path))

    def _predict(self, pictures: Iterable[_Picture]) -> Iterator[tuple[_Picture, Prediction]]:
        for batch in batched(pictures, self.predictor.batch_size):
            yield from zip(batch, self.predictor.predict_batch([picture.prepared for picture in batch]), strict=True)

    def _save(self, entry: tuple[_Picture, Prediction]) -> tuple[_Picture, Prediction]:
        picture, found = entry
        if self.draw:
            drawn = found.draw(picture.prepared.original)
            self._drawings.path_for(picture.source).write_bytes(as_jpeg(drawn))
        return entry

    def _video_records(self, source: Source) -> Iterator[Record]:
        def prepare(frame: Frame) -> _Picture:
            return _Picture(source, self.predictor.prepare(frame.pixels), frame)

        video, milliseconds = VideoReader(source.place, self.stride, self.stop), 0
        wanted = (frame for frame in video if source.frames is None or frame.number in source.frames)
        if source.feed:
            log.info("Reading %s. Ctrl-C stops, and keeps the results.", source.feed)
        with (
            video_writer(self._drawings.path_for(source)) if self.draw else nullcontext() as write,
            progress(source.name, round(1000 * video.stated_seconds) or None) as advance,
        ):
            for picture, found in self._predict(map_ahead(prepare, wanted)):
                frame = picture.frame
                assert frame
                if write:
                    write(frame._replace(pixels=found.draw(frame.pixels)))
                if video.stated_seconds:  # A feed has no percentage to show.
                    advance(round(1000 * frame.time) - milliseconds)
                milliseconds = round(1000 * frame.time)
                yield self._record(picture, found)

    def _record(self, picture: _Picture, found: Prediction) -> Record:
        self.frames += 1
        self.objects += len(found)
        source, frame = picture.source, picture.frame
        if self.labels:
            stem = str(Path(source.name).with_suffix("")) + (f"-{frame.number:06d}" if frame else "")
            self.labels.add(stem, frame.pixels if frame else source.path, picture.prepared.image_size, found)
        rows = zip(found.names, found.scores.tolist(), found.boxes.round(3).tolist(), strict=True)
        detections = [{"class": name, "score": round(score, 6), "box": box} for name, score, box in rows]
        when = {"frame": frame.number, "time": round(float(frame.time), 6)} if frame else {}
        width, height = picture.prepared.image_size
        return {"file": str(source.place), **when, "width": width, "height": height, "detections": detections}
