"""A run's settings, from the command that starts or resumes it."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detector.datasets.index import DatasetIndex
from detector.datasets.source import data_roots
from detector.errors import DetectorError
from detector.fitting.choices import fit
from detector.fitting.geometry import measurable
from detector.images import measure_range
from detector.interop.published import is_published_name, open_checkpoint
from detector.models import stored
from detector.models.checkpoint import Checkpoint
from detector.settings.checking import check
from detector.settings.command import Command, as_overrides
from detector.settings.keys import TrainingKeys
from detector.settings.parts import build, rename_parts, stored_name
from detector.settings.resolving import NOTHING, first_needs, resolve
from detector.settings.value import AUTO, Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    command: Command
    inherited: Settings = NOTHING  # From `last` or `source`.
    last: Checkpoint | None = None  # The run that it resumes,
    source: Checkpoint | None = None  # or the trained model that it starts from.
    keys: type = TrainingKeys

    @staticmethod
    def of(command: Command, last: Checkpoint | None = None, keys: type = TrainingKeys) -> "Plan":
        if last:
            return Plan(command, stored.for_resuming(command, last["settings"]), last=last)
        if name := first_needs(command).checkpoint:
            source = open_checkpoint(name)
            return Plan(command, stored.for_fine_tuning(command, source["settings"]), source=source, keys=keys)
        return Plan(command, keys=keys)

    @cached_property
    def unfitted(self) -> Settings:
        """The settings before the data is read. With fit=true, those of a new run are partly `auto`."""
        return self._resolved(None)

    @property
    def needs_fitting(self) -> bool:
        return self.unfitted.fit and not self.last

    def fitted_to(self, index: DatasetIndex) -> Settings:
        """The run's settings, given its training split."""
        measured: dict[str, Any] = {}
        if (
            not self.last
            and self.unfitted.model.pixel_range is None
            and (levels := measure_range(index.paths.tolist()))
        ):
            log.info("The images have more than 8 bits. The model takes %g for black and %g for white.", *levels)
            measured["model.pixel_range"] = [*map(float, levels)]
        if not self.needs_fitting:
            return self._resolved(measured) if measured else self.unfitted
        if not measurable(index).any():
            raise DetectorError(f"{index.name} has no boxes to learn from.")
        values, reasons = fit(self.unfitted, index, self.source["settings"] if self.source else None)
        values |= measured
        lines = [*reasons, *([f"To pin these: {as_overrides(values)}"] if values else [])]
        log.info("Fitted to the data; fit=false turns this off.\n  %s", "\n  ".join(lines))
        return self._resolved(values)

    def shown(self) -> Settings:
        """For `--cfg job`. It reads the data if there is something to fit and data to fit it to."""
        if self.needs_fitting and self.unfitted.data.get("root"):
            return self.fitted_to(build(self.unfitted.data).load("train")[0])
        return self.unfitted

    def warn_of_changed_options(self) -> None:
        """For a resumed run, whose options such as `recipe=fast` may mean something else today."""
        if self.command.with_choices_and().overrides and not self.unfitted.checkpoint:
            with suppress(DetectorError):
                changes = stored.changes(rename_parts(self.unfitted, stored_name), resolve(self.command))
                if shown := [f"{key}={kept}, not {new}" for key, (kept, new) in changes.items() if new != AUTO]:
                    log.warning("The run keeps the settings that it began with: %s", "; ".join(shown[:6]))

    def _resolved(self, fitted: Mapping[str, Any] | None) -> Settings:
        settings = resolve(self.command, self.inherited, fitted or {})
        # Absolute, so that the stored settings find these from any folder.
        if settings.checkpoint and not is_published_name(settings.checkpoint):
            settings = settings.with_values({"checkpoint": str(Path(str(settings.checkpoint)).expanduser().absolute())})
        if roots := [str(root.absolute()) for root in data_roots(settings)]:
            settings = settings.with_values({"data.root": roots if isinstance(settings.data.root, tuple) else roots[0]})
        try:
            check(settings, self.keys, unfitted=fitted is None and settings.fit is True)
        except DetectorError as error:
            if settings.fit and not self.inherited and re.match(r"model\.head\.\w+ is no setting", str(error)):
                raise DetectorError(f"{error}\nIf it is a setting of the published network, add fit=false.") from None
            raise
        return settings
