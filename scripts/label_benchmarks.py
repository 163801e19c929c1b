"""Measures what partly labelled folders, `predict pick=` and unlabelled images are worth, on a fully labelled data set.

partial: each half of the training images keeps the labels of every other class.
pick: a model learns from a few images, and then from a batch that it picked or from a random one.
unlabelled: a model learns from a few images, and then also from its own uncorrected labels for the others.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import detector
from detector.datasets.index import DatasetIndex
from detector.inference.labels import labelled_dataset
from detector.settings.parts import build
from detector.settings.resolving import training_settings

FIRST_IMAGES, PICKED_IMAGES, POOL_IMAGES = 40, 50, 400
LABELLED_SHARE, SURE_SCORE, FURTHER_STEPS = 0.15, 0.6, 400


class Benchmark:
    def __init__(self, root: Path, folder: Path, seed: int, overrides: Sequence[str]) -> None:
        data = training_settings("data=custom", f"data.root={root}", "data.train=train", "data.eval=val").data
        self.train_split, val = build(data).load("train", "eval")
        self.order = np.random.default_rng(seed).permutation(len(self.train_split)).tolist()
        self.folder, self.overrides = folder, [f"seed={seed}", *overrides]
        folder.mkdir(parents=True)
        self.val = self.write("val", val, range(len(val)))

    def write(self, name: str, index: DatasetIndex, images: Iterable[int], classes: list[str] | None = None) -> Path:
        """A COCO data set of these images that lists only these classes. Its split is `val` if that is its name."""
        classes, folder = classes or index.classes, self.folder / name
        with labelled_dataset(folder, "coco", classes) as writer:
            for image in images:
                rows = [
                    row
                    for row in range(*index.starts[image : image + 2])
                    if index.classes[index.labels[row]] in classes
                ]
                names = [index.classes[label] for label in index.labels[rows]]
                labels = np.array([*map(classes.index, names)], int)
                truth = detector.Prediction(index.boxes[rows], np.ones(len(rows)), labels, names)
                writer.add(str(image), Path(index.paths[image]), tuple(index.image_sizes[image].tolist()), truth)
        if name == "val":
            (folder / "annotations/instances_default.json").rename(folder / "annotations/instances_val.json")
        return folder

    def train(self, name: str, roots: Sequence[Path], *overrides: str) -> Path:
        data = "data=custom", f"data.root=[{','.join(map(str, roots))},{self.val}]", "trainer.eval_every=1000000"
        run = detector.train(*data, *self.overrides, *overrides, f"output_dir={self.folder / 'runs' / name}")
        print(
            json.dumps({"run": name} | {key: round(run.metrics[key], 3) for key in ("coco_ap50", "coco_ap")}),
            flush=True,
        )
        return run.folder / "model.pt"

    def predict(self, model: Path, images: Iterable[int], *overrides: str) -> Path:
        source, found = self.write("pool", self.train_split, images) / "images", self.folder / "found"
        keys = f"checkpoint={model}", f"source={source}", f"output_dir={found}", "draw=false", *overrides
        subprocess.run([sys.executable, "-m", "detector", "predict", *keys], check=True)
        return found

    def partial(self) -> None:
        index = self.train_split
        halves = [self.write(f"half{n}", index, self.order[n::2], index.classes[n::2]) for n in (0, 1)]
        self.train("joined", halves)
        for half in halves:  # Merging by hand makes every class known everywhere.
            labels = json.loads((file := half / "annotations/instances_default.json").read_text())
            listed = {category["name"] for category in labels["categories"]}
            labels["categories"] += [
                {"id": 1000 + n, "name": name} for n, name in enumerate(index.classes) if name not in listed
            ]
            file.write_text(json.dumps(labels))
        self.train("merged", halves)
        self.train("full", [self.write("full", index, self.order)])

    def pick(self) -> None:
        index, pool = self.train_split, self.order[FIRST_IMAGES : FIRST_IMAGES + POOL_IMAGES]
        first = self.write("first", index, self.order[:FIRST_IMAGES])
        model = self.train("first", [first])
        found = self.predict(model, pool, f"pick={PICKED_IMAGES}")
        picked = [int(Path(entry["file"]).stem) for entry in json.loads((found / "detections.json").read_text())]
        for name, images in {"picked": picked, "random": pool[:PICKED_IMAGES]}.items():
            self.train(name, [first, self.write(name, index, images)], f"checkpoint={model}")

    def unlabelled(self) -> None:
        count = round(LABELLED_SHARE * len(self.order))
        labelled = self.write("labelled", self.train_split, self.order[:count])
        model = self.train("labelled", [labelled])
        found = self.predict(model, self.order[count:], "labels=coco", f"threshold={SURE_SCORE}")
        self.train(
            "self-labelled", [labelled, found / "dataset"], f"checkpoint={model}", f"trainer.steps={FURTHER_STEPS}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["partial", "pick", "unlabelled"])
    parser.add_argument("root", type=Path, help="a data set with the splits train and val")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for every run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    getattr(Benchmark(options.root, options.output.absolute(), options.seed, options.overrides), options.benchmark)()


if __name__ == "__main__":
    main()
