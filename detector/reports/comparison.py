"""Several results side by side, and whether their scores differ by more than noise."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from detector.evaluation.headlines import leading, title
from detector.evaluation.metrics import format_figure
from detector.evaluation.resampling import FEWEST_IMAGES, interval
from detector.reports.results import Result
from detector.runtime.console import render
from detector.settings.value import Settings
from detector.text import counted, one_line


def comparison(results: Sequence[Result]) -> str:
    """What can be said of the differences, and then a row for each result."""
    scored = [result for result in results if result.metrics]
    return "\n".join(["", *(_findings(scored) if len(scored) > 1 else []), _table(results)])


def _findings(results: Sequence[Result]) -> list[str]:
    if len({result.metrics.get("scored_on") for result in results} - {None}) > 1:
        return [
            "These scores are of different images or labels, so they cannot be compared. "
            "`eval checkpoint=A,B`, with no -m, scores models on the same ones."
        ]
    if flattered := [result for result in results if "images_trained_on" in result.metrics]:
        return [f"{_name(flattered[0], results)} was trained on some of these images, so the comparison is not fair."]
    if not all(result.resampled for result in results):
        return ["`eval checkpoint=A,B` says whether models differ by more than noise."]
    images = results[0].metrics["images"]
    if images < FEWEST_IMAGES:
        return [f"With {counted(images, 'image')}, a difference cannot be told from noise. It takes {FEWEST_IMAGES}."]

    best_by = results[0].settings["evaluation"]["best_by"]
    names = [name for name in leading(best_by) if all(name in result.resampled for result in results)]
    best = max(results, key=lambda result: result.metrics.get(best_by, 0))
    lines = [f"On the same {images} images, {_name(best, results)} has the highest {title(best_by)}. Against it:"]
    for other in (result for result in results if result is not best):
        lines += [f"  {_name(other, results)}", *(f"    {_difference(other, best, name)}" for name in names)]
    return lines


def _difference(result: Result, best: Result, name: str) -> str:
    """The two are scored on each resample, so what makes some images hard for both cancels out."""
    low, high = (round(end, 9) + 0 for end in interval(result.resampled[name] - best.resampled[name]).values())
    verdict = "within noise" if low <= 0 <= high else f"{'worse' if high < 0 else 'better'} by more than noise"
    change = result.metrics[name] - best.metrics[name]
    return f"{title(name)} {change:+.4f}, 95% interval {low:+.4f} to {high:+.4f}: {verdict}"


def _name(result: Result, results: Sequence[Result]) -> str:
    is_distinct = len({each.checkpoint for each in results} - {None}) == len(results)
    return one_line(str(_shortened(result.checkpoint if is_distinct and result.checkpoint else result.folder)))


def _shortened(path: Path) -> Path:
    """Hydra makes a sweep's folders absolute, which can be too long for one line."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _table(results: Sequence[Result]) -> str:
    """The settings in which the results differ, and their scores."""
    rows = [Settings(result.settings).flat() | {"split": result.metrics.get("split")} for result in results]
    keys = [key for key in {key: None for row in rows for key in row} if key != "output_dir"]
    differing = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    differing = [key for key in differing if not _follows_from_choices(key, rows)]
    names = dict.fromkeys([*(name for row in rows for name in leading(str(row["evaluation.best_by"]))), "coco_ap"])
    scores = [name for name in names if any(name in result.metrics for result in results)]

    table = Table(box=box.SIMPLE, pad_edge=False)
    for heading in ["folder", *(key.removeprefix("choices.") for key in differing)]:
        table.add_column(Text(heading), overflow="fold")
    for name in scores:
        table.add_column(name, justify="right", no_wrap=True)
    for result, row in zip(results, rows, strict=True):
        values = [str(_shortened(result.folder)), *(row.get(key) for key in differing)]
        figures = [format_figure(result.metrics.get(name)) for name in scores]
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
