"""`check`: summarise a data set, draw it, and list its problems."""

from detector.cli import train
from detector.cli.output import OutputFolder
from detector.cli.settings.command import Command
from detector.data.audit import Audit
from detector.evaluation.report.data_summary import report_audit
from detector.models.building import build_model
from detector.runtime.parts import build


def main(command: Command) -> None:
    settings = train.new_run_settings(command)
    output = OutputFolder(command, settings, ["check.json", "class_counts.png", "box_sizes.png", "samples.jpg"])
    model = build_model(settings, ["object"])
    audit = Audit(build(settings["data"]), model.preprocessing, model.head.box_shapes().numpy())
    report_audit(audit, output.create())
