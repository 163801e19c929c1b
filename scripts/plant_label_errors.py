"""Spoils 5% of a VOC set's training boxes by a seeded rule, trains on them, and counts those that `eval` then suspects.

Half are deleted, and half are given another class. The top suspects are twice as many as were planted.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

import numpy as np
from lxml import etree

import detector
from detector.boxes import iou
from detector.cli.failures import explained
from detector.reports.outputs import SUSPECTS_FILE

SHARE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="has Annotations/ and ImageSets/Main/trainval.txt; it is not changed")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for train.py")
    options = parser.parse_args()
    copy = shutil.copytree(options.root, options.output / "data")
    planted = plant(copy)

    data = "data=custom", f"data.root={copy}", "data.train=trainval"
    run = detector.train(*data, f"output_dir={options.output / 'run'}", *options.overrides)
    scored = detector.evaluate(
        f"checkpoint={run.checkpoint}", "data.eval=trainval", f"output_dir={options.output}/eval"
    )
    top = json.loads((scored.folder / SUSPECTS_FILE).read_text())[: 2 * len(planted)]
    suspects = [(Path(entry["file"]).stem, np.array((entry["label"] or entry["detection"])["box"])) for entry in top]
    found = [
        kind
        for kind, stem, box in planted
        if any(stem == name and iou(box[None], other[None])[0] >= 0.5 for name, other in suspects)
    ]
    for kind in ("deleted", "relabelled"):
        print(f"{kind}: {found.count(kind)} of {sum(entry[0] == kind for entry in planted)}")
    print(f"{len(found) / len(planted):.0%} of the planted errors are among the top {len(top)} suspects.")


def plant(root: Path) -> list[tuple[str, str, np.ndarray]]:
    """Rewrites the files, and returns each error's kind, image and box."""
    stems = (root / "ImageSets/Main/trainval.txt").read_text().split()
    trees = {stem: etree.parse(root / f"Annotations/{stem}.xml") for stem in stems}
    objects = [(stem, element) for stem, tree in trees.items() for element in tree.iterfind("object")]
    classes, rng, planted = {element.findtext("name") for _, element in objects}, random.Random(0), []
    for number, (stem, element) in enumerate(rng.sample(objects, round(SHARE * len(objects)))):
        box = np.array([element.findtext(f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")], float)
        if number % 2:
            element.find("name").text = rng.choice(sorted(classes - {element.findtext("name")}))
        else:
            element.getparent().remove(element)
        planted.append(("relabelled" if number % 2 else "deleted", stem, box))
    for stem, tree in trees.items():
        tree.write(root / f"Annotations/{stem}.xml")
    return planted


if __name__ == "__main__":
    with explained():
        main()
