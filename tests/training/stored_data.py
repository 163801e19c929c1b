"""The inputs of the stored runs in tests/golden. Changing them orphans those runs."""

import numpy as np
from PIL import Image


def scene(seed):
    """A noisy image, and the corner of a bright square of 24 pixels in it."""
    rng = np.random.RandomState(seed)
    pixels, (x, y) = rng.randint(0, 100, (64, 64, 3)).astype(np.uint8), rng.randint(0, 40, 2)
    pixels[y : y + 24, x : x + 24, seed % 2] = 255
    return pixels, x, y


def write_squares(root):
    """A YOLO set with train, val and test splits."""
    for seed, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 3):
        pixels, x, y = scene(seed)
        (root / split).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / split / f"{seed}.png")
        (root / split / f"{seed}.txt").write_text(f"{seed % 2} {(x + 12) / 64} {(y + 12) / 64} 0.375 0.375\n")
    (root / "classes.txt").write_text("red\ngreen\n")
