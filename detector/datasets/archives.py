"""Fetching and unpacking a published data set's archives."""

import logging
import shutil
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from detector.errors import DetectorError
from detector.runtime.downloads import download, verify_digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str | None = None  # A zip needs none: each of its files has a checksum.

    def provide(self, marker: Path, root: Path, mirror: str | None) -> None:
        """Unpacks into `root` unless `marker`, a file or folder of the archive, is there.

        The marker arrives last, so an interrupted unpacking is never taken for a whole one. Files that are there
        already stay as they are.
        """
        if marker.exists():
            return
        name = self.url.rpartition("/")[2]
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            if marker.exists():
                return
            if mirror and "://" not in mirror:
                path = Path(mirror).expanduser() / name
                if not path.is_file():
                    raise DetectorError(f"data.mirror has no {name}. Fetch {self.url} and put it at {path}.")
                self._verify(path)
            else:
                url = f"{mirror.rstrip('/')}/{name}" if mirror else self.url
                path = download(
                    [url], root / name, self._verify, "Or set data.mirror to a URL or a folder that has it."
                )
            staging = root / f".{name}.unpacking"
            shutil.rmtree(staging, ignore_errors=True)
            log.info("Unpacking %s", path)
            try:
                shutil.unpack_archive(path, staging, filter=None if path.suffix == ".zip" else "data")
            except (tarfile.TarError, zipfile.BadZipFile, zlib.error, shutil.ReadError) as error:
                raise DetectorError(f"{path} cannot be unpacked: {error}. Delete it to fetch it again.") from None
            staged_marker = staging / marker.relative_to(root)
            if not staged_marker.exists():
                raise DetectorError(f"{path} does not hold {marker.relative_to(root)}.")
            held_back = staged_marker.rename(staging / ".marker")
            for entry in {*staging.iterdir()} - {held_back}:
                _merge(entry, root / entry.name)
            held_back.rename(marker)
            shutil.rmtree(staging)

    def _verify(self, path: Path) -> None:
        if self.md5:
            verify_digest(path, "md5", self.md5)
        elif not zipfile.is_zipfile(path):
            raise DetectorError(f"{path} is cut short, or is not a zip file.")


def _merge(source: Path, destination: Path) -> None:
    if not destination.exists():
        source.rename(destination)
    elif source.is_dir():
        for entry in source.iterdir():
            _merge(entry, destination / entry.name)
