"""Exact, fast and readable SSD300 and YOLOv2. docs/python.md shows these names in use.

run = detector.train("data=custom", "data.root=my-folder")
found = detector.load(run.checkpoint)("street.jpg")
print(found.boxes, found.scores, found.names)
"""

import lazy_loader

# The names in __init__.pyi are imported on first use. Most bring torch, which `--help` must not wait for.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
