"""`detector.train` and `detector.evaluate`: the commands, as functions."""

import importlib
import re
from os import PathLike

from detector.cli.failures import explain
from detector.errors import DetectorError
from detector.reports.results import Result
from detector.runtime.logs import log_to_console
from detector.runtime.parallel import end_if_trial_worker
from detector.settings.command import Command

_SECOND_SETTING = re.compile(r"\s(trainer|model|data|recipe|backbone|output_dir|checkpoint|seed)(\.[\w.]+)?=")


def train(*overrides: str | PathLike[str]) -> Result:
    """Trains as `python train.py` does with these arguments, such as `train("model=yolov2", "trainer.epochs=5")`.

    An interrupt saves the run and then raises KeyboardInterrupt. The same call with the same output_dir resumes it.
    """
    result = _call("train", overrides)
    if result.stopped_by == "SIGINT":
        raise KeyboardInterrupt
    return result


def evaluate(*overrides: str | PathLike[str]) -> Result:
    """Scores as `python eval.py` does with these arguments, such as `evaluate("checkpoint=runs/NAME/last.pt")`."""
    return _call("eval", overrides)


def _call(verb: str, overrides: tuple[str | PathLike[str], ...]) -> Result:
    end_if_trial_worker()
    for override in overrides:
        if not isinstance(override, str | PathLike) or _SECOND_SETTING.search(str(override)):
            raise DetectorError(f"Pass each key=value as its own string, and not {override!r}.")
    command = Command.parse(verb, overrides)
    if command.is_sweep or command.show:
        raise DetectorError("Sweeps, --help and --cfg are for the command line. In Python, make one call for each run.")
    try:
        with log_to_console():
            return importlib.import_module(f"detector.cli.{verb}").main(command)
    except (OSError, RuntimeError) as error:
        if (message := explain(error)) is None:
            raise
        raise DetectorError(message) from error
