"""`train`: start a run, or go on with the one in output_dir."""

import logging
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from detector.cli import STARTED
from detector.cli.building import build, plain
from detector.cli.models import fine_tuned_model, fresh_model, named_checkpoint, own_backbone
from detector.cli.output import create, log_to_file, output_folder
from detector.cli.overrides import choice, options, recompose, typed_overrides
from detector.cli.resuming import run_identity, with_recipe_of_stored_run
from detector.data.batches import TrainingBatches
from detector.data.index import DatasetIndex
from detector.errors import DetectorError
from detector.models.checkpoint import Checkpoint, restore_model
from detector.models.detector import Detector
from detector.runtime.devices import choose_device
from detector.runtime.ranks import current_process, gather, process_group
from detector.training.learner import Learner
from detector.training.run_folder import LAST, exclusive, stored_run
from detector.training.stopping import CTRL_C, HANG_UP, StopRequests, requeue
from detector.training.trainer import Trainer, is_finished

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    process = current_process()
    with process_group(choose_device(config.trainer.device)):
        reason = _train(config)
        gather(None)  # No rank leaves, and so ends the job, while the main one is still writing.
    if reason == CTRL_C:
        sys.exit(130)
    if reason not in (None, HANG_UP) and "SLURM_JOB_ID" in os.environ:
        if process.is_main:
            requeue()
        sys.exit()  # Were this to return, submitit would take the job for finished.


def _train(config: DictConfig) -> str | None:
    choices = {group: choice(group) for group in ("model", "backbone", "data")}
    start = None
    if config.checkpoint is not None:
        start = named_checkpoint(config)
        choices |= {"model": _model_choice(*start), "backbone": start[0]["about"].get("backbone")}
        config = recompose([f"model={choices['model']}"])
    folder, process = output_folder(config, str(choices["model"])), current_process()
    config = with_recipe_of_stored_run(config, folder, str(choices["model"]))
    settings, recipe, evaluation = (build(config[key]) for key in ("trainer", "recipe", "evaluation"))

    source = build(config.data)
    if process.is_main:
        source.fetch(["train", "eval"])
    gather(None)
    train_split, scored_split = source.load("train", "eval")
    schedule = recipe.fit(len(train_split), settings.batch_size, settings.steps, settings.epochs, settings.lr)
    identity = run_identity(config, train_split, scored_split)

    with ExitStack() as stack:
        if process.is_main:
            stack.enter_context(exclusive(create(folder)))
        gather(None)
        stored = stored_run(folder, identity)
        if stored and is_finished(stored, schedule.steps):
            log.info(
                "The run in %s is finished. Raise trainer.steps to go on, or choose another output_dir.",
                folder,
            )
            return None
        if process.is_main:
            stack.enter_context(log_to_file(folder / "train.log"))
        log.info(
            "%d steps of %d images (%.1f epochs); %s",
            schedule.steps, settings.batch_size, schedule.steps * settings.batch_size / len(train_split), schedule,
        )  # fmt: skip
        if settings.batch_size != recipe.batch_size or settings.steps or settings.epochs:
            log.info(
                "That follows the batch size and length; the recipe is stated for batches of %d.",
                recipe.batch_size,
            )

        model = _starting_model(config, train_split.classes, (stored, folder / LAST) if stored else None, start)
        batches = training_batches(config, train_split, model.preprocessing.size, schedule.steps)
        learner = Learner(model, build(config.model.loss), batches, recipe, schedule, settings)
        about = choices | {"strides": plain(config.model.strides), "data_settings": _data_settings(config)}
        trainer = Trainer(learner, scored_split, folder, settings, evaluation, identity, about)
        if stored:
            trainer.resume(stored)
        elif recipe.rescale_activations and not start:
            learner.rescale()
        del stored, start  # Hundreds of megabytes that would stay for the whole run.
        if process.is_main:
            OmegaConf.save(config, folder / "config.yaml", resolve=True)

        deadline = STARTED + 60 * settings.max_minutes if settings.max_minutes else None
        reason = trainer.run(stack.enter_context(StopRequests(deadline)))
        if reason:
            log.info(
                "Stopped by %s at step %d. The same command with output_dir=%s goes on.",
                reason,
                learner.step,
                folder,
            )
        else:
            log.info("Done in %.0f s. The results are in %s", time.monotonic() - STARTED, folder)
        return reason


def training_batches(config: DictConfig, index: DatasetIndex, size: int, steps: int) -> TrainingBatches:
    process = current_process()
    return build(
        config.loader,
        index=index,
        augmentation=build(config.augment, without=["resize"]),
        size=size,
        batch_size=config.trainer.batch_size,
        steps=steps,
        seed=config.seed,
        passes=config.trainer.accumulation,
        rank=process.rank,
        ranks=process.ranks,
    )


def _starting_model(
    config: DictConfig,
    classes: list[str],
    stored: tuple[Checkpoint, Path] | None,
    start: tuple[Checkpoint, Path] | None,
) -> Detector:
    torch.manual_seed(config.seed)
    if stored:
        model = restore_model(*stored, own_backbone(config, stored[0]))
    else:
        model = fine_tuned_model(config, *start, classes) if start else fresh_model(config, classes)
    if start or config.backbone.get("weights") is not None:  # Random layers are never frozen.
        model.backbone.freeze(config.backbone.get("frozen_stages", 0), config.backbone.get("frozen_norms", False))
    return model


def _model_choice(checkpoint: Checkpoint, path: Path) -> str:
    """The one that made the checkpoint: it brings the loss and the recipes."""
    stored, typed = (
        checkpoint["about"].get("model"),
        choice("model") if "model" in typed_overrides() else None,
    )
    if stored not in options("model"):
        if typed is None:
            raise DetectorError(f"{path} was made by a model config that is not here. Name its like with model=.")
        return typed
    if typed not in (None, stored):
        raise DetectorError(f"{path} holds model={stored}, not {typed}. Leave model= out to keep it.")
    return stored


def _data_settings(config: DictConfig) -> dict[str, Any]:
    """What lets eval find the same data again."""
    settings = {key: value for key, value in plain(config.data).items() if key not in ("_target_", "mirror")}
    return settings | {"root": str(Path(settings["root"]).expanduser().absolute())}
