"""`check`: summarise a data set, draw it, and list its problems."""

import json
import logging

from rich import box
from rich.table import Table
from rich.text import Text

from detector.cli import train
from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.data.audit import Audit
from detector.data.labels import list_problems
from detector.errors import DetectorError
from detector.evaluation.report.data_plots import draw_audit
from detector.models.building import build_model
from detector.runtime.console import render
from detector.runtime.parts import build

log = logging.getLogger(__name__)


def main(command: Command) -> None:
    settings = train.new_run_settings(command)
    output = OutputFolder(command, settings, ["check.json", "class_counts.png", "box_sizes.png", "samples.jpg"])
    model, folder = build_model(settings, ["object"]), output.path
    audit = Audit(build(settings["data"]), model.preprocessing, model.head.box_shapes().numpy())
    summary = audit.summary()
    (output.create() / "check.json").write_text(json.dumps(summary, indent=1))
    draw_audit(audit, folder)

    columns = summary["splits"] | {"all": summary}
    table = Table("", box=box.SIMPLE)
    for name in columns:
        table.add_column(Text(name), justify="right")
    for key in ("images", "boxes"):
        table.add_row(key, *(str(counts[key]) for counts in columns.values()), end_section=key == "boxes")
    for name in summary["classes"]:
        table.add_row(Text(name), *(str(counts["per_class"][name]) for counts in columns.values()))
    log.info("%s", render(table))
    for role, counts in summary["used"].items():
        log.info(
            "%s uses %s: %d images", "Training" if role == "train" else "Scoring", counts["split"], counts["images"]
        )

    errors, warnings = ([p for p in audit.problems if p.severity == kind] for kind in ("error", "warning"))
    if warnings:
        log.warning("%d in all:\n%s", len(warnings), list_problems(warnings))
    if audit.uncovered:
        log.info("%d objects fit no prior or anchor: see box_sizes.png, and try a larger model.size.", audit.uncovered)
    log.info("check.json and the pictures are in %s", folder)
    if errors:
        raise DetectorError(f"{len(errors)} in all, which stop training:\n{list_problems(errors)}")
