"""The figure that tells an image, the input, a training window and the tiles apart."""

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from detector.datasets.shapes import OUTLINES
from detector.loading.augment.regions import Regions
from detector.models.tiles import lay_tiles
from detector.preprocessing import Preprocessing
from figures.canvas import COLORS, caption, outline, save

IMAGE_WH, INPUT_WH, WINDOW_WH, TILE_WH = (4128, 2304), (2752, 1536), (320, 320), (1536, 1536)
WINDOWS = 3


def draw() -> None:
    rng = np.random.default_rng(3)
    image, boxes = _wide_scene(rng)
    preprocessing = Preprocessing(INPUT_WH, "letterbox")
    scale = np.tile(preprocessing.scale(np.array(IMAGE_WH)), 2)
    resized = cv2.resize(image, INPUT_WH, interpolation=cv2.INTER_AREA)
    figure = plt.figure(figsize=(9.6, 7.8))
    figure.subplots_adjust(left=0.01, right=0.99, top=0.93, bottom=0.16, wspace=0.04, hspace=0.22)
    (whole, shrunk), (training, tiled) = figure.subplots(2, 2)

    _show(whole, image, f"1. The image: {_by(IMAGE_WH)}\nThe file, as it is stored")
    _show(shrunk, resized, f"2. The input (model.size): {_by(INPUT_WH)}\nThe image, resized for the network")
    shrunk.set(xlim=(0, IMAGE_WH[0]), ylim=(IMAGE_WH[1], 0))  # At the same scale as the image, to show it is smaller.

    _show(
        training,
        resized,
        f"3. A window (model.window): {_by(WINDOW_WH)}\nA part of the input to train on, zoomed at random",
    )
    regions = Regions(preprocessing, class_weights=np.ones(1), window=WINDOW_WH)
    for number, color in enumerate(COLORS[:WINDOWS]):
        region, _ = regions(np.array(IMAGE_WH), boxes, np.zeros(len(boxes), int), np.array(WINDOW_WH), rng)
        outline(training, (region * scale)[None], color, width=2)
        left, top, right, bottom = region.round().astype(int)
        sample = training.inset_axes((0.11 + 0.27 * number, -0.47, 0.24, 0.43), xticks=[], yticks=[])
        sample.imshow(cv2.resize(image[top:bottom, left:right], WINDOW_WH))
        sample.spines[:].set(color=color, linewidth=3)

    _show(tiled, resized, f"4. A tile (model.tile): {_by(TILE_WH)}\nA part of a very large input to predict on")
    tiles = lay_tiles(INPUT_WH, TILE_WH, overlap=WINDOW_WH)
    for number, (tile, color) in enumerate(zip(tiles, COLORS[3:], strict=False)):
        left, top, right, bottom = tile.box
        tiled.add_patch(Rectangle((left, top), right - left, bottom - top, color=color, alpha=0.15))
        tiled.add_patch(Rectangle((left, top), right - left, bottom - top, ec=color, fill=False, lw=2, clip_on=False))
        caption(tiled, (left + right) / 2 - 100, bottom - 260, f"tile {number + 1}", color, above=False)
    tiled.axvline((tiles[0].core[2] + tiles[1].core[0]) / 2, color="white", linestyle="--")
    note = (
        "Tiles overlap by at least a window, so one of them sees\n"
        "each object whole. Each tile reports the objects whose\n"
        "centres lie on its side of the dashed line."
    )
    tiled.text(0.5, -0.06, note, transform=tiled.transAxes, ha="center", va="top", fontsize=11)
    save("input-window-tile.jpg")


def _wide_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A large image of small shapes, and their xyxy boxes."""
    image = cv2.resize(rng.integers(30, 100, (4, 7, 3), np.uint8), IMAGE_WH)
    cells = np.mgrid[: IMAGE_WH[0] - 250 : 290, : IMAGE_WH[1] - 250 : 290].reshape(2, -1).T
    boxes = []
    for cell in rng.permutation(cells)[:45]:
        corner, side = cell + rng.integers(20, 120, 2), rng.integers(60, 160)
        points = corner + OUTLINES[rng.choice(list(OUTLINES))] * side
        cv2.fillPoly(image, [points.astype(np.int32)], rng.integers(140, 256, 3).tolist())
        boxes.append([*corner, *(corner + side)])
    return image, np.array(boxes)


def _show(axes: Axes, image: np.ndarray, title: str) -> None:
    axes.imshow(image)
    axes.set_title(title, fontsize=11, loc="left")
    axes.set_anchor("N")
    axes.set_axis_off()


def _by(size: tuple[int, int]) -> str:
    return "{} x {}".format(*size)
