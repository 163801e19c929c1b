"""The folder of annotated copies, in which a run replaces the drawings of the last one and nothing else."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detector.errors import DetectorError
from detector.inference.sources import Source
from detector.runtime.files import MAX_NAME_BYTES, write_whole

DRAWINGS_FOLDER = "annotated"
RECORD_FILE = ".detector-drawings.json"  # The name and hash of each drawing, which tell it from a user's file.
Drawing = tuple[str, str]


class Drawings:
    """Only one run at a time may use an output folder's drawings."""

    def __init__(self, output: Path, sources: list[Source], draw: bool) -> None:
        self._folder, self._unfinished = output / DRAWINGS_FOLDER, output / f".{DRAWINGS_FOLDER}.part"
        self._record, self._names = output / RECORD_FILE, dict(_copy_names(sources)) if draw else {}
        self._originals = {_identity(source.path) for source in sources if source.path.exists()}
        self._recorded: set[Drawing] = set()
        if self._record.exists():
            self._recorded = {(name, digest) for name, digest in json.loads(self._record.read_bytes())}

    def path_for(self, source: Source) -> Path:
        """Returns where to write a source's copy."""
        path = self._unfinished / self._names[source]
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def refuse_source(self, path: Path) -> None:
        if path.exists() and _identity(path) in self._originals:
            raise DetectorError(f"{path} is a source, and would be overwritten. Choose another output_dir.")

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """The new drawings take the place of the earlier ones only if the block succeeds."""
        self._refuse_users_files()
        shutil.rmtree(self._unfinished, ignore_errors=True)  # A run that was killed leaves it.
        try:
            yield
            self._move_in()
        finally:
            shutil.rmtree(self._unfinished, ignore_errors=True)

    def _refuse_users_files(self) -> None:
        for name in self._names.values():
            self.refuse_source(path := self._folder / name)
            # A folder from before there were records has only drawings under such names.
            if self._record.exists() and os.path.lexists(path) and not self._is_ours(name):
                raise DetectorError(
                    f"{path} is not as `predict` drew it, and would be overwritten. Move it, or choose another "
                    "output_dir."
                )

    def _is_ours(self, name: str) -> bool:
        path = self._folder / name
        is_inside = path.resolve().is_relative_to(self._folder.resolve()) and not path.is_symlink()
        return is_inside and path.is_file() and (name, _digest(path)) in self._recorded

    def _move_in(self) -> None:
        new = {name: _digest(path) for name in self._names.values() if (path := self._unfinished / name).exists()}
        if not new and not self._recorded:
            return
        self._write_record(self._recorded | {*new.items()})  # First, in case the process dies among the moves.
        for name in new:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._unfinished / name).replace(self._folder / name)
        kept = {*new.items()}
        for name, digest in self._recorded:
            if name not in new and self._is_ours(name):
                if _identity(self._folder / name) in self._originals:
                    kept.add((name, digest))
                else:
                    self._remove(name)
        self._write_record(kept)

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink()
        with suppress(OSError):  # At the first folder that is not empty.
            for parent in Path(name).parents:
                (self._folder / parent).rmdir()

    def _write_record(self, drawings: set[Drawing]) -> None:
        write_whole(self._record, json.dumps(sorted(drawings)))


def _identity(path: Path) -> tuple[int, int]:
    """Returns what is the same for every name of a file, links included."""
    return path.stat().st_dev, path.stat().st_ino


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copy_names(sources: list[Source]) -> Iterator[tuple[Source, str]]:
    """Yields a different name for each source's annotated copy: a.png becomes a.png.jpg, apart from a.jpg's."""
    taken = {source.name for source in sources}
    for number, source in enumerate(sources):
        # A glob such as */../a.jpg must not lead out of the folder.
        name = str(Path(*("_" if part == ".." else part for part in Path(source.name).parts)))
        suffix = ".mp4" if source.is_video else ".jpg"
        while not name.lower().endswith(suffix) or (name != source.name and name in taken):
            name += suffix
        if len(os.fsencode(Path(name).name)) > MAX_NAME_BYTES:
            name = str(Path(name).with_name(f"{Path(name).name[:50]}~{number}{suffix}"))
        taken.add(name)
        yield source, name
