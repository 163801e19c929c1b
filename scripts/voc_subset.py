"""Makes a small data set, of the kind that most users have, from the VOC07 images that show a few classes."""

import argparse
import shutil
from pathlib import Path

from lxml import etree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path, help="VOCdevkit/VOC2007")
    parser.add_argument("output", type=Path, help="a new folder, for data=custom")
    parser.add_argument("classes", nargs="+")
    options = parser.parse_args()
    source, output = options.voc, options.output
    if not (source / "ImageSets/Main").is_dir():
        parser.error(f"{source} has no ImageSets/Main.")
    if output.exists():
        parser.error(f"{output} exists already.")
    for folder in ("Annotations", "JPEGImages", "ImageSets/Main"):
        (output / folder).mkdir(parents=True)
    for split in ("train", "val", "test"):
        names = (source / f"ImageSets/Main/{split}.txt").read_text().split()
        kept = [name for name in names if copy_if_wanted(name, source, output, options.classes)]
        (output / f"ImageSets/Main/{split}.txt").write_text("".join(f"{name}\n" for name in kept))
        print(f"{split}: {len(kept)} images")


def copy_if_wanted(name: str, source: Path, output: Path, classes: list[str]) -> bool:
    annotation = etree.parse(source / f"Annotations/{name}.xml").getroot()
    for other in [entry for entry in annotation.findall("object") if entry.findtext("name") not in classes]:
        annotation.remove(other)
    if annotation.find("object") is None:
        return False
    (output / f"Annotations/{name}.xml").write_bytes(etree.tostring(annotation))
    shutil.copyfile(source / f"JPEGImages/{name}.jpg", output / f"JPEGImages/{name}.jpg")
    return True


if __name__ == "__main__":
    main()
