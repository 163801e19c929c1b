"""`check`: summarise a data set, draw it, and list its problems."""

from omegaconf import DictConfig

from detector.cli.building import build
from detector.cli.models import fresh_model
from detector.cli.output import create, output_folder
from detector.data.audit import Audit
from detector.evaluation.report.data_summary import report_audit


def main(config: DictConfig) -> None:
    folder = output_folder(config, "check")
    model = fresh_model(config, ["object"], pretrained=False)
    audit = Audit(build(config.data), model.preprocessing, model.head.box_shapes().numpy())
    report_audit(audit, create(folder))
