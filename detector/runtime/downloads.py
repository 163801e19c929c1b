"""Downloads that show progress, resume after an interruption and are verified before use."""

import errno
import functools
import hashlib
import logging
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from detector.errors import DetectorError
from detector.runtime.console import progress

log = logging.getLogger(__name__)

RETRY_WAITS_SECONDS = (1, 2, 4, 8, 16)  # Counted from the last progress.
TIMEOUT_SECONDS = 30
_INTERRUPTIONS = (TimeoutError, ConnectionResetError, ConnectionAbortedError, ssl.SSLEOFError, HTTPException)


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


def verify_digest(path: Path, algorithm: str, start: str) -> None:
    """`start` is the published digest, or as much of it as is published."""
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    if not found.startswith(start):
        raise DetectorError(f"{path} is damaged or is another file: its {algorithm.upper()} is {found}, not {start}.")


def with_retries[Result](attempt: Callable[[], Result], received: Callable[[], int] = lambda: 0) -> Result:
    """Calls `attempt` again, waiting longer each time, for as long as it fails in a way that may pass.

    `received` gives the number of bytes that have arrived. When that reaches a new height, the count starts again.
    """
    waits, most, connected = iter(RETRY_WAITS_SECONDS), received(), False
    while True:
        try:
            return attempt()
        except Exception as error:
            if received() > most:
                waits, most, connected = iter((0, *RETRY_WAITS_SECONDS)), received(), True
            if not _may_pass(error, connected) or (wait := next(waits, None)) is None:
                raise
            log.info("The download failed (%s). Trying again in %d s.", str(error).partition("\n")[0], wait)
            time.sleep(wait)


def _may_pass(error: BaseException | None, connected: bool) -> bool:
    """Whether a retry could help with this error of urllib's or of the hub's, or with one that caused it.

    A host that was never reached is not tried again, so that a machine with no network is told at once.
    """
    if error is None:
        return False
    if status := getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None):
        return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    was_cut_off = isinstance(error, _INTERRUPTIONS) or (connected and isinstance(error, urllib.error.URLError))
    return was_cut_off or _may_pass(error.__cause__ or error.__context__, connected)


def _fetch_any(urls: Sequence[str], path: Path, verify: Callable[[Path], object], advice: str) -> None:
    partial = path.with_name(f"{path.name}.part")
    failures = {}
    for url in urls:
        log.info("Downloading %s", url)
        # If the file is wrong, what an earlier download left may be to blame, so it gets one try from the start.
        for _ in range(2 if partial.exists() else 1):
            try:
                with_retries(functools.partial(_fetch, url, partial), lambda: _length(partial))
                verify(partial)
            except DetectorError as error:
                failures[url] = str(error)
                partial.unlink()
            except (OSError, HTTPException) as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise  # No other host would help.
                failures[url] = str(error)
                break
            else:
                partial.replace(path)
                return
    causes = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    raise DetectorError(
        f"Could not download {path.name}:{causes}\nFetch it elsewhere and put it at {path.absolute()}. {advice}"
    )


def _length(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch(url: str, partial: Path) -> None:
    """Appends to `partial` whatever it lacks."""
    have = _length(partial)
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
    with response, partial.open("ab" if have else "wb") as file, progress(partial.stem, total, have) as advance:
        while chunk := response.read1(1 << 16):
            file.write(chunk)
            advance(len(chunk))
        if total is not None and file.tell() < total:
            raise ConnectionResetError(f"the connection closed after {file.tell():,} of {total:,} bytes")
