"""A training run from start to end."""

import logging
import math
from functools import partial

import torch

from detector.datasets.index import DatasetIndex
from detector.errors import DetectorError
from detector.loading.batches import TrainingBatches
from detector.models.building import build_loss, build_model, training_preprocessing, training_wh
from detector.models.checkpoint import restore_model
from detector.models.detector import Detector
from detector.models.stored import for_inference
from detector.models.weights.transfer import transfer_weights
from detector.reports.results import Result
from detector.runtime.ranks import current_process
from detector.settings.parts import build
from detector.settings.resolving import resolve
from detector.settings.value import Settings
from detector.text import duration
from detector.training.pace import steps_until
from detector.training.run import Run
from detector.training.scoring import Scoring
from detector.training.stopping import StopRequests
from detector.training.trainer import Trainer

log = logging.getLogger(__name__)

# On a GPU. Until the real pace is known, it decides whether compiling and decoding ahead are worth their time.
GUESSED_IMAGES_A_MINUTE = 30_000


def train(run: Run) -> Result:
    # 1. The schedule: how many steps, and at what learning rates.
    settings, images = run.settings, len(run.train_split)
    options, recipe = build(settings.trainer), build(settings.recipe)
    schedule_of = partial(recipe.schedule_for, images, options.batch_size, epochs=options.epochs, lr=options.lr)
    minutes = None if run.last else options.minutes  # A resumed run has stored the steps that they came to.
    if minutes and (options.steps or options.epochs):
        raise DetectorError("Set only one of trainer.minutes, trainer.steps and trainer.epochs.")
    schedule = schedule_of(
        math.ceil(minutes * GUESSED_IMAGES_A_MINUTE / options.batch_size) if minutes else options.steps
    )
    if run.is_finished(schedule.steps):
        return run.result()

    # 2. The model, its loss and its batches.
    batches = training_batches(settings, run.train_split, schedule.steps)
    trainer = Trainer(_starting_model(run), build_loss(settings.model.loss), batches, recipe, schedule, options)
    if run.last:
        trainer.resume(run.last)
    elif recipe.rescale_activations and not run.source:
        trainer.rescale_activations()
    batches.decode_ahead(schedule.steps - trainer.step)

    # 3. If the run is given as a time, see how many steps that holds on this machine.
    scoring = Scoring(run.val_split, run.test_split, build(settings.evaluation), options)
    if minutes:
        trainer.follow(schedule := schedule_of(steps_until(run.command.started + 60 * minutes, trainer, scoring)))
        run.settings = trainer.model.settings = settings.with_values({"trainer.steps": schedule.steps})
        trainer.scored_model.settings = run.settings
        log.info("The run will take %s. trainer.steps=%d repeats it.", duration(60 * minutes), schedule.steps)
    epochs = schedule.steps * options.batch_size / images
    log.info("%d steps of %d images (%.1f epochs); %s", schedule.steps, options.batch_size, epochs, schedule)

    # 4. The loop. Only now is anything written.
    deadline = run.command.started + 60 * options.max_minutes if options.max_minutes else None
    with run.folder() as folder, StopRequests(deadline) as stop:
        stopped_by = trainer.train(folder, scoring, stop)
        run.log_end(trainer.step, stopped_by)
        return run.result(stopped_by)


def training_batches(settings: Settings, index: DatasetIndex, steps: int) -> TrainingBatches:
    process, model = current_process(), settings.model
    in_windows = model.window or not settings.augment.window  # With no crops, a whole input is one large window.
    return build(
        settings.loader,
        index=index,
        augmentation=build(settings.augment, without=["resize"]),
        pixel_range=model.pixel_range,
        size=training_wh(model),
        windows_of=training_preprocessing(model) if in_windows else None,
        shrinks=model.shrinks,
        batch_size=settings.trainer.batch_size,
        steps=steps,
        seed=settings.seed,
        accumulation=settings.trainer.accumulation,
        rank=process.rank,
        ranks=process.ranks,
    )


def _starting_model(run: Run) -> Detector:
    settings, classes = run.settings, run.train_split.classes
    torch.manual_seed(settings.seed)
    if run.last:
        model = restore_model(run.last, settings)
    elif run.source:
        # The source is restored as it was stored, whatever was typed to change the new model.
        as_stored = resolve(run.command.naming_own_parts("predict"), for_inference(run.source["settings"]))
        trained = restore_model(run.source, as_stored)
        model = build_model(settings, classes, normalization=run.source["model"])
        log.info("Starting from %s", settings.checkpoint)
        transfer_weights(trained, model)
    else:
        model = build_model(settings, classes, pretrained=True)
    if settings.checkpoint or settings.backbone.weights is not None:  # Random layers are never frozen.
        model.backbone.freeze(settings.backbone.frozen_stages, settings.backbone.frozen_norms)
    return model
