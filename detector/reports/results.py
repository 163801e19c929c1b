"""What a training or an evaluation gives back, and a table that compares several."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detector.settings.value import Settings

SCORES = ("voc07_map", "voc_map", "coco_ap")


@dataclass(frozen=True)
class Result:
    metrics: dict[str, Any]  # As in metrics.json. Empty if the run stopped before its end.
    checkpoint: Path | None  # The model that the metrics are of. None for files of detections.
    folder: Path
    settings: dict[str, Any] = field(repr=False)  # As in config.yaml.
    stopped_by: str | None = None  # A signal's name, or trainer.max_minutes.


def comparison(results: Sequence[Result]) -> str:
    """One row for each result: the settings in which they differ, and its scores."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from detector.runtime.console import render

    rows = [Settings(result.settings).flat() | {"split": result.metrics.get("split")} for result in results]
    keys = [key for key in {key: None for row in rows for key in row} if key != "output_dir"]
    differing = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    differing = [key for key in differing if not _follows_from_choices(key, rows)]
    scores = [name for name in SCORES if any(name in result.metrics for result in results)]

    table = Table(box=box.SIMPLE, pad_edge=False)
    for title in ["folder", *(key.removeprefix("choices.") for key in differing)]:
        table.add_column(Text(title), overflow="fold")
    for name in scores:
        table.add_column(name, justify="right", no_wrap=True)
    for result, row in zip(results, rows, strict=True):
        # Hydra makes a sweep's folders absolute, which can be too long for one line.
        folder = result.folder.relative_to(Path.cwd()) if result.folder.is_relative_to(Path.cwd()) else result.folder
        values = [str(folder), *(row.get(key) for key in differing)]
        figures = ["-" if result.metrics.get(name) is None else f"{result.metrics[name]:.4f}" for name in scores]
        table.add_row(*(Text(value if isinstance(value, str) else json.dumps(value)) for value in values), *figures)
    return render(table)


def _follows_from_choices(key: str, rows: list[dict[str, Any]]) -> bool:
    """Whether a setting differs only as the chosen options do, as the head does with `model`."""
    if key.startswith("choices.") or key in ("checkpoint", "split"):
        return False
    by_choices: dict[str, Any] = {}
    for row in rows:
        choices = str([value for name, value in row.items() if name.startswith("choices.")])
        if by_choices.setdefault(choices, row.get(key)) != row.get(key):
            return False
    return True
