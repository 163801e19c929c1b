"""`check`: summarise a data set, draw it, and list its problems."""

from detector.datasets.audit import Audit
from detector.fitting.coverage import TOLERATED, Coverage
from detector.fitting.geometry import measurable
from detector.reports.data_summary import report_audit
from detector.reports.folder import OutputFolder
from detector.settings.command import Command, as_overrides
from detector.settings.parts import build
from detector.training.plan import Plan

FILES = ("check.json", "class_counts.png", "box_sizes.png", "samples.jpg")


def main(command: Command) -> None:
    plan = Plan.of(command)
    output = OutputFolder(command, plan.unfitted, FILES)
    audit, coverage = Audit(build(plan.unfitted.data)), None
    learnt_from = audit.index if audit.train_split is None else audit.train_split
    if measurable(learnt_from).any():
        coverage = Coverage.of(plan.fitted_to(learnt_from), audit.index)
        audit.problems += coverage.problems()
    with output.writing() as folder:
        report_audit(audit, coverage, _advice(coverage) if coverage else None, folder)


def _advice(coverage: Coverage) -> str | None:
    """Only what has been tried here, and clears the warning."""
    if coverage.share_uncovered <= TOLERATED:
        return None
    finding = f"{coverage.share_uncovered:.0%} of the objects fit no prior or anchor: see box_sizes.png."
    changes, refitted = coverage.refitted()
    if refitted.share_uncovered > TOLERATED:
        return finding
    return f"{finding} These fit {1 - refitted.share_uncovered:.0%}:\n{as_overrides(changes)}"
