"""The command line. Each verb is a module with a `main` that takes a Command.

A verb's module, and torch with it, is imported only once its keys are known to exist, so that help and most mistakes
answer at once.
"""

import glob
import importlib
import os
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from detector.cli.failures import explained
from detector.cli.jobs import Failure, attempt
from detector.errors import DetectorError, suggest
from detector.reports.results import Result
from detector.runtime.memory import never_collected
from detector.runtime.ranks import current_process
from detector.settings.command import Command
from detector.settings.hints import help_text
from detector.settings.resolving import first_needs, resolve

STARTED = time.monotonic()
VERBS = {
    "train": "train a detector",
    "eval": "score checkpoints, or files of detections",
    "predict": "find objects in images or a video",
    "info": "show a checkpoint's classes, data, scores and thresholds",
    "check": "summarise a data set and list its problems",
    "anchors": "fit YOLOv2's anchors or SSD's priors to a data set",
    "export": "write a checkpoint as ONNX or as Darknet files",
    "convert": "make a checkpoint from the weights of Darknet, ssd.pytorch or torchvision",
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
    """Runs a verb on the process's arguments."""
    with explained():
        command = Command.parse(verb, sys.argv[1:])
        folder = Path("runs", f"sweep-{os.environ.get('SLURM_JOB_ID') or time.strftime('%Y%m%d-%H%M%S')}")
        if command.show == "help":
            print(help_text(command, resolve(command)))
        elif command.show:
            verb_module = _verb_module(replace(command, verb=command.config_name))
            print(getattr(verb_module, "settings_of", resolve)(command).to_yaml())
        elif command.is_sweep:
            from detector.settings.sweeps import sweep

            _compare(sweep(command, _job_among_others, folder))
        elif verb == "eval" and len(paths := _checkpoints(command)) > 1:
            folder = Path(first_needs(command).output_dir or folder)
            jobs = [command.with_paths(checkpoint=path, output_dir=folder / str(n)) for n, path in enumerate(paths)]
            with _log_to_console():
                _compare(_verb_module(jobs[0]).score_together(jobs))
        else:
            _job(command.with_paths(checkpoint=paths[0]) if verb == "eval" and paths else command)


def _job(command: Command) -> Result | None:
    module = _verb_module(command)
    with _log_to_console():
        result = module.main(replace(command, started=STARTED))
        if result and result.stopped_by:
            module.leave(result.stopped_by)
    return result


def _verb_module(command: Command) -> ModuleType:
    named = first_needs(command)
    if not named.get("checkpoint") and not Path(str(named.output_dir), "last.pt").expanduser().exists():
        resolve(command)  # Nothing stored can add keys, so a mistyped one need not wait for torch.
    with never_collected():
        return importlib.import_module(f"detector.cli.{command.verb}")


def _log_to_console() -> AbstractContextManager[None]:
    from detector.runtime.logs import log_to_console

    return log_to_console()


def _job_among_others(command: Command) -> Result | Failure | None:
    return attempt(command, lambda: _job(command))


def _compare(outcomes: Sequence[Result | Failure | None]) -> None:
    from detector.reports.comparison import comparison

    if (results := [outcome for outcome in outcomes if isinstance(outcome, Result)]) and current_process().is_main:
        print(comparison(results))
    if failures := [outcome.message for outcome in outcomes if isinstance(outcome, Failure)]:
        raise DetectorError("\n".join([f"{len(failures)} of {len(outcomes)} jobs failed:", *failures]))


def _checkpoints(command: Command) -> list[str]:
    """The files that `checkpoint=` names: one, a list, or a glob."""
    text = first_needs(command).checkpoint
    if isinstance(text, tuple):
        return [*map(str, text)]
    if text is None or Path(str(text)).expanduser().exists():
        return []
    patterns = [pattern.strip() for pattern in str(text).removeprefix("[").removesuffix("]").split(",")]
    return [path for p in patterns for path in sorted(glob.glob(str(Path(p).expanduser()))) or [p]]  # noqa: PTH207
