defaults:
  - ssd300-coco
