"""What the verbs that run a trained model share."""

from detector.errors import DetectorError
from detector.inference.reporting import Reporting
from detector.models.checkpoint import Checkpoint
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.resolving import resolve
from detector.settings.value import Settings


def settings_to_run(command: Command, checkpoint: Checkpoint, inherited: Settings, keys: type) -> Settings:
    """The checked settings of a verb that runs what `open_model` gave."""
    settings = resolve(command, inherited)
    if "backend" not in checkpoint:
        check(settings, keys)
        return settings
    fixed = [key for key in command.typed if key.startswith(("model", "backbone", "trainer.precision"))]
    if fixed or str(settings.trainer.device).startswith("cuda"):
        raise DetectorError(
            f"{checkpoint['path']} runs on the CPU as it was exported, so {[*fixed, 'trainer.device'][0]} "
            "cannot change it. Name its checkpoint instead."
        )
    check(settings.without("model"), keys)
    return settings


def reporting_of(command: Command, settings: Settings, classes: list[str], checkpoint: Checkpoint) -> Reporting:
    """A typed `model.postprocessing.score_threshold` stands for `threshold` too."""
    is_replaced = "model.postprocessing.score_threshold" in command.typed and "threshold" not in command.typed
    threshold = settings.model.postprocessing.score_threshold if is_replaced else settings.threshold
    return Reporting.of(threshold, settings.one_class, classes, checkpoint)
