"""`check`: summarise a data set, draw it, and list its problems."""

from detector.cli import train
from detector.cli.fit import fit_to_data
from detector.cli.output import OutputFolder
from detector.datasets.audit import Audit
from detector.fitting.coverage import TOLERATED, Coverage
from detector.fitting.plan import as_overrides
from detector.reports.data_summary import report_audit
from detector.settings.command import Command
from detector.settings.parts import build


def main(command: Command) -> None:
    settings, source = train.new_run_settings(command)
    output = OutputFolder(command, settings, ["check.json", "class_counts.png", "box_sizes.png", "samples.jpg"])
    audit = Audit(build(settings["data"]))
    if audit.train_split is not None and all(problem.severity != "error" for problem in audit.problems):
        fit_to_data(command, settings, audit.train_split, source)
    coverage = Coverage.of(settings, audit.index)
    audit.problems += coverage.problems()
    report_audit(audit, coverage, _advice(coverage), output.create())


def _advice(coverage: Coverage) -> str | None:
    """Only what has been tried here, and clears the warning."""
    if coverage.share_uncovered <= TOLERATED:
        return None
    finding = f"{coverage.share_uncovered:.0%} of the objects fit no prior or anchor: see box_sizes.png."
    changes, refitted = coverage.refitted()
    if refitted.share_uncovered > TOLERATED:
        return finding
    model = coverage.settings["model"]
    if model["neck"]["channels"]:  # Typed priors would otherwise be taken for those of the published network.
        changes = {"model.neck.strides": model["neck"]["strides"] or model["strides"]} | changes
    return f"{finding} These fit {1 - refitted.share_uncovered:.0%}:\n{as_overrides(changes)}"
