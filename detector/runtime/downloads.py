"""Downloads that show progress, resume after an interruption and are verified before use."""

import hashlib
import http.client
import logging
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from detector.errors import DetectorError
from detector.runtime.console import progress

log = logging.getLogger(__name__)

ATTEMPTS = 3
TIMEOUT_SECONDS = 30


def download(urls: Sequence[str], path: Path, verify: Callable[[Path], object], advice: str = "") -> Path:
    """Makes `path` a verified file, from the first of `urls` that serves it, unless it is there already.

    `verify` raises DetectorError for a wrong file. `advice` ends the message if nothing can be fetched.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                _fetch_any(urls, path, verify, advice)
                return path
    verify(path)
    return path


def verify_md5(path: Path, md5: str) -> None:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if found != md5:
        raise DetectorError(f"{path} is damaged or is another file: its MD5 is {found}, not {md5}.")


def _fetch_any(urls: Sequence[str], path: Path, verify: Callable[[Path], object], advice: str) -> None:
    partial = path.with_name(f"{path.name}.part")
    failures = {}
    for url in urls:
        log.info("Downloading %s", url)
        for _ in range(ATTEMPTS):
            resumed = partial.exists()
            try:
                _fetch(url, partial)
                verify(partial)
            except DetectorError as error:
                failures[url] = str(error)
                partial.unlink()
                if not resumed:
                    break
            except urllib.error.URLError as error:
                failures[url] = str(error.reason)
                break
            except (OSError, http.client.HTTPException) as error:
                failures[url] = str(error)
            else:
                partial.replace(path)
                return
    causes = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    raise DetectorError(
        f"Could not download {path.name}:{causes}\nFetch it elsewhere and put it at {path.absolute()}. {advice}"
    )


def _fetch(url: str, partial: Path) -> None:
    """Appends to `partial` whatever it lacks."""
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-", "User-Agent": "detector"})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if have and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        have = 0
    length = response.headers["Content-Length"]
    total = have + int(length) if length else None
    with (
        response,
        partial.open("ab" if have else "wb") as file,
        progress(partial.stem, total, have) as advance,
    ):
        while chunk := response.read(1 << 16):
            file.write(chunk)
            advance(len(chunk))
        if total is not None and file.tell() < total:
            raise ConnectionError(f"the connection closed after {file.tell():,} of {total:,} bytes")
