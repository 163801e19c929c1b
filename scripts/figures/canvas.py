"""The scene that most figures show, and how boxes are drawn on it."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from detector.datasets.shapes import draw_scene
from detector.structures import Targets

REPOSITORY = Path(__file__).resolve().parents[2]
FOLDER = REPOSITORY / "docs" / "figures"
COLORS = ["#00e5ff", "#ffd600", "#ff4fd8", "#76ff03", "#ff9100", "#b388ff"]
IMAGE, OBJECTS = draw_scene(np.random.default_rng(17), 300)
TARGETS = Targets.from_lists([np.array([box for _, box in OBJECTS]) / 300], [np.zeros(len(OBJECTS))])


def panels(*titles: str, cells: list[int] | None = None) -> list[Axes]:
    _, row = plt.subplots(1, len(titles), figsize=(3.3 * len(titles), 3.6), layout="constrained")
    for number, (axes, title) in enumerate(zip(row, titles, strict=True)):
        axes.imshow(IMAGE // 2 + 20, extent=(0, 1, 1, 0))
        axes.set_title(title, fontsize=10)
        axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[])
        for line in np.linspace(0, 1, cells[number] + 1) if cells else []:
            axes.plot([line, line, np.nan, 0, 1], [0, 1, np.nan, line, line], color="white", alpha=0.2, linewidth=0.5)
    return list(row)


def outline(axes: Axes, boxes: torch.Tensor | np.ndarray, color: str | None = None, width: float = 1.2) -> None:
    for number, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        axes.add_patch(
            Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=color or COLORS[number], linewidth=width)
        )


def caption(axes: Axes, x: float, y: float, text: str, color: str, above: bool = True) -> None:
    """Writes on a coloured tag, one of whose left corners is at x, y."""
    tag = {"facecolor": color, "edgecolor": "none", "pad": 1.5}
    axes.text(x, y, text, fontsize=9, bbox=tag, verticalalignment="bottom" if above else "top")


def save(name: str) -> None:
    plt.savefig(FOLDER / name, dpi=90, pil_kwargs={"quality": 88, "optimize": name.endswith(".png")})
    plt.close()
