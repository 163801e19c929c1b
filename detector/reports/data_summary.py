"""What `check` writes and prints."""

import json
import logging
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from detector.datasets.audit import Audit
from detector.datasets.labels import list_problems
from detector.datasets.source import PURPOSES
from detector.errors import DetectorError
from detector.fitting.coverage import Coverage
from detector.reports.data_plots import draw_audit
from detector.runtime.console import render

log = logging.getLogger(__name__)


def report_audit(audit: Audit, coverage: Coverage | None, advice: str | None, folder: Path) -> None:
    """Writes check.json and the charts into `folder` and prints the findings. Errors in the data are then raised."""
    summary = audit.summary()
    (folder / "check.json").write_text(json.dumps(summary, indent=1))
    draw_audit(audit, coverage, folder)

    log.info("%s", render(_table_of_counts(summary)))
    for role, counts in summary["used"].items():
        log.info("%s uses %s: %d images", PURPOSES[role], counts["split"], counts["images"])
    if unused := list(summary["pictures"].values()).count("unused"):
        log.info("Not used: %d images", unused)
    errors, warnings = ([p for p in audit.problems if p.severity == kind] for kind in ("error", "warning"))
    if warnings:
        log.warning("In the data:\n%s", list_problems(warnings))
    if advice:
        log.info("%s", advice)
    log.info("check.json and the charts are in %s", folder)
    if errors:
        raise DetectorError(f"The data cannot be trained on as it is ({len(errors)} to mend):\n{list_problems(errors)}")


def _table_of_counts(summary: dict[str, Any]) -> Table:
    columns = summary["splits"] | {"all": summary}
    table = Table("", box=box.SIMPLE)
    for name in columns:
        table.add_column(Text(name), justify="right")
    for key in ("images", "boxes"):
        table.add_row(key, *(str(counts[key]) for counts in columns.values()), end_section=key == "boxes")
    for name in summary["classes"]:
        table.add_row(Text(name), *(str(counts["per_class"][name]) for counts in columns.values()))
    return table
