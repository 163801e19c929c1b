"""The command line: the only package that imports Hydra.

A verb's module, and torch with it, is imported only once its settings are known to be sound, so that help and
mistakes answer at once.
"""

import gc
import importlib
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from detector.cli.failures import explained
from detector.cli.overrides import CONFIG_FOLDER, check_values, describe_settings, explain_mistake, protect_text
from detector.errors import DetectorError, suggest
from detector.runtime.memory import collector_paused

STARTED = time.monotonic()
VERBS = {
    "train": "train a detector",
    "eval": "score a checkpoint, or files of detections",
    "predict": "find objects in pictures or a video",
    "check": "summarise a data set and list its problems",
    "anchors": "fit YOLOv2's anchors to a data set",
    "export": "write a checkpoint as ONNX or as Darknet files",
    "convert": "make a checkpoint from Darknet's or ssd.pytorch's weights",
    "fetch": "download all that a training run needs, for use offline",
}


def main() -> None:
    """`detector VERB key=value ...`"""
    verb = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if verb in ("-h", "--help"):
        lines = "".join(f"\n  {name:9}{purpose}" for name, purpose in VERBS.items())
        print(f"usage: detector VERB [key=value ...]\n{lines}\n\n`detector VERB --help` lists a verb's keys.")
    elif verb in VERBS:
        run(verb)
    else:
        sys.exit(f"Error: there is no verb '{verb}'. {suggest(verb, VERBS)}")


def run(verb: str) -> None:
    config_name = "train" if verb in ("check", "fetch") else verb  # So that they take a run's own command line.
    sys.argv[1:] = protect_text(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Lets errors through to be explained here.
    with explained():
        try:
            if {"-h", "--help"} & {*sys.argv}:
                print(describe_settings(config_name, sys.argv[1:]))  # Hydra's own takes twice as long.
            else:
                hydra.main(str(CONFIG_FOLDER), config_name, version_base="1.3")(_job(verb))()
        except HydraException as error:
            raise DetectorError(explain_mistake(error, config_name, sys.argv[1:])) from error


def _job(verb: str) -> Callable[[DictConfig], None]:
    def job(config: DictConfig) -> None:
        # A lone job exits before Hydra can add to its message. In a sweep the other jobs go on.
        with nullcontext() if HydraConfig.get().mode == RunMode.MULTIRUN else explained():
            check_values(config)
            with collector_paused():
                importlib.import_module("detector.cli.output").log_to_console()
                module = importlib.import_module(f"detector.cli.{verb}")
                gc.freeze()  # torch's million objects are never garbage; searching them costs a second a command.
            module.main(config)

    return job
