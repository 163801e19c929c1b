# @package _global_
defaults:
  - optional /source: coco # Recipes and models adjust themselves to some sources of data.
  - override /recipe: paper

data:
  _target_: detector.datasets.published.COCO
  root: data/coco # It holds annotations/, train2017/ and val2017/.
  train: [train2017]
  eval: [val2017]
  mirror: null # A URL or a folder that has the archives.

evaluation:
  best_by: coco_ap
