"""`train`: start a run, or resume the one in output_dir."""

import json
import logging
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TypedDict

import torch

from detector.cli import stored
from detector.cli.fit import fit_to_data
from detector.cli.output import RUN_FILES, OutputFolder, log_to_file, output_path
from detector.cli.results import Result
from detector.datasets.index import DatasetIndex
from detector.loading.batches import TrainingBatches
from detector.models.building import Architecture, build_model
from detector.models.checkpoint import Checkpoint, is_published_name, restore_model
from detector.models.detector import Detector
from detector.models.weights.transfer import transfer_weights
from detector.preprocessing import Preprocessing, Resize
from detector.ranges import NonNegativeInt
from detector.reports.outputs import METRICS_FILE, REPORT_FILE
from detector.runtime.devices import choose_device
from detector.runtime.ranks import current_process, gather, process_group
from detector.settings.checking import check
from detector.settings.command import Command
from detector.settings.hints import as_yaml
from detector.settings.parts import Settings, build
from detector.settings.resolving import preview
from detector.training.run_folder import LAST, RunFolder, exclusive, is_finished, refuse_changes, resumable_run
from detector.training.scoring import Scoring
from detector.training.stopping import CTRL_C, HANG_UP, StopRequests, requeue
from detector.training.trainer import Trainer

log = logging.getLogger(__name__)


class AugmentKeys(TypedDict):
    resize: Resize


class Keys(Architecture):
    seed: NonNegativeInt
    checkpoint: str | None
    fit: bool
    augment: AugmentKeys


def main(command: Command) -> Result:
    first_look = preview(command)
    check(first_look["trainer"], prefix="trainer.")
    with process_group(choose_device(first_look["trainer"]["device"])), ExitStack() as stack:
        result = _train(command, first_look, stack)
        return gather(result)[0]  # No rank leaves, and so ends the job, while the main one is still writing.


def _train(command: Command, first_look: Settings, stack: ExitStack) -> Result:
    is_main, start_log_file = current_process().is_main, stack.enter_context(log_to_file())

    # 1. The settings: the stored run's, or else the defaults and a checkpoint's architecture; then the typed ones.
    path = output_path(command, first_look, "finetune" if first_look["checkpoint"] else first_look["choices"]["model"])
    last = resumable_run(path)
    settings, source = (stored.for_resuming(command, last["settings"]), None) if last else stored.for_new_run(command)
    check(settings, Keys)
    if last:
        refuse_changes(path, stored.changes(last["settings"], settings))
    _make_absolute(settings)
    output = OutputFolder(command, settings, RUN_FILES, path)
    options, recipe, evaluation, data = (build(settings[key]) for key in ("trainer", "recipe", "evaluation", "data"))

    # 2. The data, and with it the schedule.
    if is_main:
        data.fetch(["train", "val", "eval"])
    gather(None)
    train_split, val_split, test_split = data.load("train", "val", "eval")
    if not last:
        fit_to_data(command, settings, train_split, source)
    schedule = recipe.fit(len(train_split), options.batch_size, options.steps, options.epochs, options.lr)
    fingerprints = {"training": train_split.fingerprint(), "scoring": test_split.fingerprint()}
    if val_split is not None and val_split is not test_split:
        fingerprints["validation"] = val_split.fingerprint()
    if last:
        refuse_changes(path, _changed_data(last["training"]["data"], fingerprints))
        if is_finished(last, path, schedule.steps):
            log.info("The run in %s is finished. Raise trainer.steps to go on, or choose another output_dir.", path)
            return _result(path, settings, None)
    epochs = schedule.steps * options.batch_size / len(train_split)
    log.info("%d steps of %d images (%.1f epochs); %s", schedule.steps, options.batch_size, epochs, schedule)

    # 3. The model and its trainer.
    model = _starting_model(command, settings, train_split.classes, last, source)
    batches = training_batches(settings, train_split, schedule.steps)
    trainer = Trainer(model, build(settings["model"]["loss"]), batches, recipe, schedule, options)
    if last:
        trainer.resume(last)
    elif recipe.rescale_activations and not source:
        trainer.rescale_activations()

    # 4. Only now is anything written.
    if is_main:
        stack.enter_context(exclusive(output.create(), last["written_at"] if last else None))
        start_log_file(path / "train.log")
        (path / "config.yaml").write_text(as_yaml(settings | {"output_dir": str(path)}), encoding="utf-8")
    gather(None)
    folder = RunFolder(path, fingerprints, train_split, earlier=last or source)
    del last, source  # Hundreds of megabytes that would stay for the whole run.
    deadline = command.started + 60 * options.max_minutes if options.max_minutes else None
    with StopRequests(deadline) as stop:
        reason = trainer.fit(folder, Scoring(val_split, test_split, evaluation, options), stop)
    if reason:
        log.info("Stopped by %s at step %d. To resume, give output_dir=%s", reason, trainer.step, path)
    else:
        report = path / (REPORT_FILE if evaluation.report else METRICS_FILE)
        log.info("Done in %.0f s. The model is %s. Open %s", time.monotonic() - command.started, path / LAST, report)
    return _result(path, settings, reason)


def new_run_settings(command: Command, keys: type = Keys) -> tuple[Settings, Checkpoint | None]:
    """The checked settings that `train` would start a run with, and the checkpoint that it would start from."""
    settings, source = stored.for_new_run(command)
    check(settings, keys)
    return settings, source


def leave(reason: str) -> None:
    """Ends the process of a run that stopped short."""
    if reason == CTRL_C:
        sys.exit(130)
    if reason != HANG_UP and "SLURM_JOB_ID" in os.environ:
        if current_process().is_main:
            requeue()
        sys.exit()  # Were this to return, submitit would take the job for finished.


def training_batches(settings: Settings, index: DatasetIndex, steps: int) -> TrainingBatches:
    process, model = current_process(), settings["model"]
    return build(
        settings["loader"],
        index=index,
        augmentation=build(settings["augment"], without=["resize"]),
        size=model["window"] or model["size"],
        windows_of=Preprocessing(model["size"], model["resize"]) if model["window"] else None,
        batch_size=settings["trainer"]["batch_size"],
        steps=steps,
        seed=settings["seed"],
        accumulation=settings["trainer"]["accumulation"],
        rank=process.rank,
        ranks=process.ranks,
    )


def _starting_model(
    command: Command, settings: Settings, classes: list[str], last: Checkpoint | None, source: Checkpoint | None
) -> Detector:
    torch.manual_seed(settings["seed"])
    if last:
        model = restore_model(last, settings)
    elif source:
        # The source is restored as it was stored, whatever was typed to change the new model.
        as_stored = stored.for_inference(command.with_own_parts_only("predict"), source["settings"])
        trained = restore_model(source, as_stored)
        model = build_model(settings, classes, normalization=source["model"])
        log.info("Starting from %s", settings["checkpoint"])
        transfer_weights(trained, model)
    else:
        model = build_model(settings, classes, pretrained=True)
    backbone = settings["backbone"]
    if settings["checkpoint"] or backbone["weights"] is not None:  # Random layers are never frozen.
        model.backbone.freeze(backbone["frozen_stages"], backbone["frozen_norms"])
    return model


def _make_absolute(settings: Settings) -> None:
    """So that the stored settings find these from any folder."""
    for node, key in ((settings, "checkpoint"), (settings["data"], "root")):
        if node.get(key) and not (key == "checkpoint" and is_published_name(node[key])):
            node[key] = str(Path(node[key]).expanduser().absolute())


def _changed_data(old: dict[str, str], new: dict[str, str]) -> dict[str, tuple[object, object]]:
    return {f"data ({use})": (old.get(use), new.get(use)) for use in old | new if old.get(use) != new.get(use)}


def _result(path: Path, settings: Settings, stopped_by: str | None) -> Result:
    is_scored = not stopped_by and current_process().is_main
    metrics = json.loads((path / METRICS_FILE).read_bytes()) if is_scored else {}
    return Result(metrics, path / LAST, path, settings, stopped_by)
