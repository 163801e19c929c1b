"""A verb's output folder."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from detector.datasets.discovery.folder import OUTPUT_MARKER
from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.runtime.makers import add_makers, read_makers
from detector.runtime.ranks import gather
from detector.settings.command import Command
from detector.settings.parts import stored_name
from detector.settings.value import Settings

log = logging.getLogger(__name__)


def output_path(command: Command, settings: Settings, name: str | None = None) -> Path:
    """`output_dir`, or a new folder under runs/ that starts with `name` or the verb. Every rank gets the same one."""
    if settings.output_dir is not None:
        return Path(str(settings.output_dir)).expanduser()
    # A requeued job keeps its id, and so finds its folder again.
    job = os.environ.get("SLURM_JOB_ID")
    digest = hashlib.sha256(" ".join(command.overrides).encode(errors="replace")).hexdigest()[:4]
    path = Path("runs") / f"{name or command.verb}-{job or time.strftime('%Y%m%d-%H%M%S')}-{digest}"
    while path.exists() and not job:  # The same call twice within a second.
        path = path.with_name(f"{path.name}+")
    return gather(path)[0]


class OutputFolder:
    """A folder in which a verb may write these files. It may replace only those that the same verb made."""

    def __init__(
        self,
        command: Command,
        settings: Settings,
        files: Sequence[str],
        path: Path | None = None,
        ours: Sequence[str] = (),
    ) -> None:
        """`ours` names the files there that are known to be this verb's, as those of a run that it resumes are."""
        self.path = path or output_path(command, settings)
        self.verb, self.files = command.verb, files
        self._refuse_data_set(settings)
        if self.path.exists() and not self.path.is_dir():
            raise DetectorError(f"output_dir is {self.path}, which is a file.")
        makers = dict.fromkeys(ours, self.verb) | read_makers(self.path)
        for name in files:
            maker = makers.get(name)
            if maker != self.verb and (maker == "train" or os.path.lexists(self.path / name)):
                origin = f"belongs to `{maker}`" if maker else f"was not made by `{self.verb}`"
                raise DetectorError(
                    f"{self.path / name} {origin}, and would be overwritten. Try output_dir={self.path / self.verb}"
                )

    def create(self) -> Path:
        if not self.path.is_dir():
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / OUTPUT_MARKER).touch()
        add_makers(self.path, dict.fromkeys(self.files, self.verb))
        return self.path

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Creates the folder. Runs of one verb take turns in it, so that its files all come from the same run."""
        lock = FileLock(self.create() / f".{self.verb}.lock")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another `%s` to finish writing to %s", self.verb, self.path)
            held = lock.acquire()
        with held:
            yield self.path

    def remove_stale(self, *names: str) -> None:
        """Removes files that this run does not write, if they are from an earlier run of the same verb."""
        for name, maker in read_makers(self.path).items():
            if name in names and maker == self.verb:
                (self.path / name).unlink(missing_ok=True)

    def _refuse_data_set(self, settings: Settings) -> None:
        """Within a user's data set, only a folder that is asked for and is ours alone may be written to."""
        if stored_name(settings.get("data._target_", "")) != "Custom":
            return
        roots, path = [root.resolve() for root in data_roots(settings)], self.path.resolve()
        is_ours = not path.exists() or any((folder / OUTPUT_MARKER).exists() for folder in (path, *path.parents))
        if path in roots or (any(map(path.is_relative_to, roots)) and not (is_ours and settings.output_dir)):
            raise DetectorError(
                f"The output would go to {self.path}, inside the data set. Set output_dir to a folder outside it."
            )
