"""`eval`: score a checkpoint, or anyone's files of detections."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from detector.cli.building import build
from detector.cli.output import create, output_folder
from detector.cli.overrides import choice, escaped, options, recompose, typed_overrides
from detector.data.index import DatasetIndex
from detector.errors import DetectorError
from detector.evaluation.coco import read_coco_results
from detector.evaluation.devkit import read_devkit
from detector.evaluation.outputs import write_evaluation
from detector.runtime.ranks import current_process, process_group
from detector.structures import Detections

log = logging.getLogger(__name__)


def main(config: DictConfig) -> None:
    if (config.checkpoint is None) == (config.detections is None):
        raise DetectorError("Give one of checkpoint=FILE and detections=FOLDER_OR_JSON.")
    if config.checkpoint is None:
        _score_files(config)
    else:
        _score_checkpoint(config)


def _score_files(config: DictConfig) -> None:
    path = Path(str(config.detections)).expanduser()
    if not path.is_dir() and not (path.is_file() and path.suffix.lower() == ".json"):
        raise DetectorError(f"detections must be a folder of devkit results or a COCO .json file, unlike {path}.")
    folder = _folder(config)
    (index,) = build(config.data).load("eval", pictures=False)
    _finish(config, folder, index, read_devkit(path, index) if path.is_dir() else read_coco_results(path, index))


def _score_checkpoint(config: DictConfig) -> None:
    # Here, so that scoring files does not wait for torch.
    from detector.cli.models import named_checkpoint, stored_model
    from detector.evaluation.runner import detect_split
    from detector.runtime.devices import choose_device

    checkpoint, path = named_checkpoint(config)
    config = _with_stored_data(config, checkpoint["about"])
    device = choose_device(config.trainer.device)
    with process_group(device):
        folder = _folder(config)
        model = stored_model(config, checkpoint, path).place(device)
        (index,) = build(config.data).load("eval")
        index = index.with_classes(model.classes)
        detections = detect_split(model, index, build(config.evaluation).batch_size, config.trainer.workers)
    if current_process().is_main:
        _finish(config, folder, index, detections)


def _with_stored_data(config: DictConfig, about: dict[str, Any]) -> DictConfig:
    """Unless other data is named, a model is scored on the data that it was scored on in training."""
    typed = typed_overrides()
    if about.get("data") not in options("data") or ("data" in typed and choice("data") != about["data"]):
        return config
    config, stored = recompose([f"data={about['data']}"]), dict(about.get("data_settings", {}))
    root = Path(str(stored.pop("root", config.data.root)))
    if "data.root" in typed and Path(config.data.root).expanduser().resolve() != root.resolve():
        return config  # Another folder, which need not have the same splits.
    if root.exists():
        stored["root"] = str(root)
    for key, value in stored.items():
        if key in config.data and key not in ("_target_", "mirror") and f"data.{key}" not in typed:
            OmegaConf.update(config, f"data.{key}", _as_text(value), merge=False)
    return config


def _as_text(value: Any) -> Any:
    """A checkpoint's value as plain data: a dictionary could name code to run, and `${...}` would be expanded."""
    if isinstance(value, list):
        return [escaped(str(entry)) for entry in value]
    return value if value is None or isinstance(value, int | float) else escaped(str(value))


def _folder(config: DictConfig) -> Path:
    folder = output_folder(config, "eval")
    if (folder / "last.pt").exists():
        raise DetectorError(
            f"{folder} holds a training run, whose results would be overwritten. Try output_dir={folder / 'eval'}."
        )
    return folder


def _finish(config: DictConfig, folder: Path, index: DatasetIndex, detections: Detections) -> None:
    settings = build(config.evaluation)
    metrics = settings.score(index, detections)
    write_evaluation(create(folder), index, detections, metrics, settings, from_model=config.checkpoint is not None)
    log.info("The results are in %s", folder)
