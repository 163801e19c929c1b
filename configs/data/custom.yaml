# @package _global_
defaults:
  - optional /source: custom # Recipes and models adjust themselves to some sources of data.
  - override /recipe: finetune

data:
  _target_: detector.datasets.discovery.custom.Custom
  root: null # Your folder, its data.yaml, or a zip of it; or several, as in [a,b].
  format: auto # voc, coco, yolo, csv, labelme, cvat or label-studio
  train: null # The splits to train on, such as [train,val]. null: found in the data.
  val: null # The splits that choose best.pt and the score threshold.
  eval: null # The splits that give the final score; `all` is every image.
  classes: null # The classes to use, in order. null: all, sorted by name.
  holdout: 0.2 # The share to score on, if the data has no split for it.
  holdout_seed: 0

evaluation:
  best_by: coco_ap # mAP50-95. On a few images VOC's 11-point AP moves in jumps, and stops rising early.
