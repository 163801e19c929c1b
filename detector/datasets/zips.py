"""A user's data set in a zip file, which is unpacked once into a cache."""

import hashlib
import logging
import re
import shutil
import stat
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import torch.hub
from filelock import FileLock

from detector.errors import DetectorError
from detector.runtime.console import progress
from detector.runtime.files import MAX_PARTIAL_STEM

log = logging.getLogger(__name__)

# Labels shrink to a thirtieth or so, and photographs not at all. A zip may always grow to the second figure.
MAX_GROWTH, HARMLESS_BYTES = 100, 256 << 20
BLOCK_BYTES = 4096  # What a folder, or the smallest file, takes on a disk.
_LEADS_OUTSIDE = re.compile(r"^/|^[A-Za-z]:|(^|/)\.\.(/|$)")
_ENCRYPTED = 1  # A bit of an entry's flags.


class ZipError(Exception):
    """Why a zip is refused."""


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(path: Path) -> Path:
    """The folder with a zip's files. It appears whole or not at all, and a zip with other content gets another."""
    try:
        with _open(path) as archive:
            listing = repr([(entry.filename, entry.file_size, entry.CRC) for entry in archive.infolist()])
            name = f"{path.stem[:MAX_PARTIAL_STEM]}-{hashlib.sha256(listing.encode()).hexdigest()[:16]}"
            folder = Path(torch.hub.get_dir(), "datasets", name).absolute()
            if not folder.exists():
                _unpack(archive, path, folder)
    except (BadZipFile, zlib.error, EOFError, UnicodeDecodeError, NotImplementedError) as error:
        raise DetectorError(f"{path} is damaged or cut short, or is not a zip file ({error}).") from None
    except ZipError as error:
        raise DetectorError(f"{path} is not unpacked, because {error}.") from None
    # The name of a folder that wraps all the rest, such as `test_data`, must not be taken for a split's.
    contents = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return contents[0] if len(contents) == 1 and contents[0].is_dir() else folder


def _open(path: Path) -> ZipFile:
    try:
        return ZipFile(path, metadata_encoding="utf-8")  # macOS writes UTF-8 names without marking them so.
    except UnicodeDecodeError:
        return ZipFile(path)


def _unpack(archive: ZipFile, path: Path, folder: Path) -> None:
    files = _files(archive)
    size = _size_on_disk(files, limit=max(MAX_GROWTH * path.stat().st_size, HARMLESS_BYTES))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if folder.exists():  # Another rank was first.
            return
        unfinished = folder.with_name(f".{folder.name}.part")
        shutil.rmtree(unfinished, ignore_errors=True)  # A run that was killed leaves it.
        if size > shutil.disk_usage(folder.parent).free:
            raise ZipError(f"{folder.parent} has no room for its {size >> 20:,} MiB. TORCH_HOME moves that folder")
        log.info("Unpacking %s into %s", path, folder)
        try:
            unfinished.mkdir()
            with progress("Unpacking", len(files)) as advance:
                for name, entry in files.items():
                    _extract(archive, entry, unfinished / name)
                    advance(1)
            unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def _files(archive: ZipFile) -> dict[str, ZipInfo]:
    """The entries to write, by their paths."""
    files: dict[str, ZipInfo] = {}
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")  # As some Windows programs write them.
        if name.endswith("/"):
            continue
        if _LEADS_OUTSIDE.search(name):
            raise ZipError(f"the path '{name}' in it leads outside its folder")
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise ZipError(f"'{name}' in it is a symbolic link. Unpack it yourself, and name the folder")
        # zipfile keeps to the stated size of these two kinds alone as it reads.
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            cause = "has a password" if entry.flag_bits & _ENCRYPTED else "is compressed by an unusual method"
            raise ZipError(f"'{name}' in it {cause}. Unpack it yourself, and name the folder")
        if files.setdefault(name, entry).CRC != entry.CRC:
            raise ZipError(f"it holds two different files called '{name}'")
    return files


def _size_on_disk(files: dict[str, ZipInfo], limit: int) -> int:
    folders = {name.rpartition("/")[0] for name in files}
    blocks = len(files) + sum(folder.count("/") + 1 for folder in folders)
    if (size := sum(entry.file_size for entry in files.values()) + blocks * BLOCK_BYTES) > limit:
        raise ZipError(
            f"it would grow to {size >> 20:,} MiB, over {MAX_GROWTH} times its size. If you trust it, unpack it "
            "yourself, and name the folder"
        )
    return size


def _extract(archive: ZipFile, entry: ZipInfo, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)
    except (FileExistsError, NotADirectoryError):  # Such as a.jpg and A.jpg, on a disk that ignores case.
        raise ZipError(f"'{entry.filename}' in it would take the place of another file") from None
