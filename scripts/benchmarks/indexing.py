"""Reading a COCO-sized data set in each format. The peer is pycocotools on the COCO file."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import Bench, Result, require_same

IMAGES, BOXES, CLASSES = 118_000, 860_000, 80
LINKS_PER_FILE = 50_000  # File systems limit them.
# Each runs in a process of its own, so that its peak memory is its own. Imports are timed too.
OURS = """
from detector.datasets.discovery.custom import Custom
from detector.datasets.source import index_roles
labels = Custom(sys.argv[1], "auto", None, None, "all", None, 0.2, 0).read(["eval"])
seconds = [time.perf_counter() - start]
boxes = len(index_roles(labels.folder, labels)["eval"].boxes)
"""
PEER = """
from pycocotools.coco import COCO
seconds = []
boxes = len(COCO(sys.argv[1] + "/instances.json").anns)
"""
ENDING = """
seconds.append(time.perf_counter() - start)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([boxes, seconds, int(peak.split()[1]) / 1e6]))
"""


def index(bench: Bench) -> Result:
    """For each format and for a tenth of the size: seconds to read the labels, and with every image's header."""
    details, rates = {}, {}
    for share in (0.1, 1):
        for format in ("voc", "yolo", "coco"):
            with tempfile.TemporaryDirectory() as folder:
                _generate(Path(folder), format, int(share * IMAGES), int(share * BOXES))
                for side, program in {"ours": OURS, "peer": PEER}.items():
                    if side == "ours" or format == "coco":
                        command = [
                            sys.executable,
                            "-c",
                            f"import json, sys, time; start = time.perf_counter(){program}{ENDING}",
                            folder,
                        ]
                        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                        boxes, seconds, gigabytes = json.loads(printed.splitlines()[-1])
                        require_same("the number of boxes", boxes, int(share * BOXES))
                        rates[side] = boxes / seconds[0]
                        name = f"{format if side == 'ours' else side}_x{share}"
                        details[name] = {"seconds": np.round(seconds, 2).tolist(), "gigabytes": round(gigabytes, 2)}
    return Result(rates["ours"], rates["peer"], "boxes/s", details)


def _generate(folder: Path, format: str, images: int, boxes: int) -> None:
    rng = np.random.default_rng(0)
    owners, labels = np.sort(rng.integers(images, size=boxes)), rng.integers(CLASSES, size=boxes).tolist()
    xywh, starts = rng.uniform(5, 200, (boxes, 4)).round(2).tolist(), np.searchsorted(owners, range(images + 1))
    for image in range(images):
        if image % LINKS_PER_FILE == 0:
            Image.new("RGB", (640, 480)).save(original := folder / f"{image}.jpg")
        else:
            os.link(original, folder / f"{image}.jpg")
        rows = [(labels[row], *xywh[row]) for row in range(starts[image], starts[image + 1])]
        if format == "yolo":
            lines = (
                f"{n} {(x + w / 2) / 640:.6f} {(y + h / 2) / 480:.6f} {w / 640:.6f} {h / 480:.6f}\n"
                for n, x, y, w, h in rows
            )
            (folder / f"{image}.txt").write_text("".join(lines))
        elif format == "voc":
            objects = "".join(
                f"<object><name>c{n}</name><pose>Left</pose><truncated>0</truncated><difficult>0</difficult><bndbox>"
                f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w:.2f}</xmax><ymax>{y + h:.2f}</ymax></bndbox></object>\n"
                for n, x, y, w, h in rows
            )
            (folder / f"{image}.xml").write_text(f"<annotation>\n{objects}</annotation>")
    if format == "coco":
        outline = [rng.uniform(5, 400, 48).round(2).tolist()]  # About as long as COCO's own.
        content = {
            "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(images)],
            "annotations": [
                {
                    "segmentation": outline,
                    "area": 9.5,
                    "iscrowd": 0,
                    "image_id": image,
                    "bbox": box,
                    "category_id": label,
                    "id": n,
                }
                for n, (image, box, label) in enumerate(zip(owners.tolist(), xywh, labels, strict=True))
            ],
            "categories": [{"id": n, "name": f"c{n}"} for n in range(CLASSES)],
        }
        (folder / "instances.json").write_text(json.dumps(content))
