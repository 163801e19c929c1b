"""What makes a command the same run as the one in its output_dir."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from detector.cli.building import plain
from detector.cli.overrides import choice, flatten, options, recompose, typed_overrides
from detector.data.index import DatasetIndex
from detector.training.run_folder import differences, last_of_run

log = logging.getLogger(__name__)

# A resumed run may differ in these. The data is compared by its content, and the length on its own.
MAY_CHANGE = ("output_dir", "data.", "trainer.", "evaluation.")
MAY_NOT_CHANGE = ("trainer.batch_size", "trainer.lr", "evaluation.best_by")
DATA_KEYS = ("data (training)", "data (scoring)")


def run_identity(config: DictConfig, train_split: DatasetIndex, scored_split: DatasetIndex) -> dict[str, Any]:
    fingerprints = train_split.fingerprint(), scored_split.fingerprint()
    return dict(zip(DATA_KEYS, fingerprints, strict=True)) | _fixed_settings(config)


def with_recipe_of_stored_run(config: DictConfig, folder: Path, model: str) -> DictConfig:
    """If the run in `folder` began when this command meant another recipe, the config with that one."""
    recipes = [f"earlier/{name}" for name in options("recipe/earlier") if name == choice("recipe")]
    if model == "yolov2" and "recipe" not in typed_overrides():
        recipes.append("classic")
    if recipes and (checkpoint := last_of_run(folder)):
        stored = {key: value for key, value in checkpoint["training"]["identity"].items() if key not in DATA_KEYS}
        for recipe in recipes if differences(stored, _fixed_settings(config)) else []:
            earlier = recompose([f"model={model}"], forced=[f"recipe={recipe}"])
            if not differences(stored, _fixed_settings(earlier)):
                log.info("The run in %s began with what is now recipe=%s, and keeps it.", folder, recipe)
                return earlier
    return config


def _fixed_settings(config: DictConfig) -> dict[str, Any]:
    """Classes go by their bare names, so that moving one to another module orphans no run."""

    def bare(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v.rpartition(".")[2] if k == "_target_" else bare(v) for k, v in value.items()}
        return [*map(bare, value)] if isinstance(value, list) else value

    settings = flatten(bare(plain(config)))
    return {key: value for key, value in settings if key in MAY_NOT_CHANGE or not key.startswith(MAY_CHANGE)}
