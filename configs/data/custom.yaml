# @package _global_
defaults:
  - override /recipe: finetune

data:
  _target_: detector.data.discovery.custom.Custom
  root: null # Your folder.
  format: auto # voc, coco or yolo
  train: null # The splits to train on, such as [train,val]. null: found in the data.
  eval: null # The splits to score on; `all` is every image.
  classes: null # The classes to use, in order. null: all, sorted by name.
  holdout: 0.2 # The share to score on, if the data has no split for it.
  holdout_seed: 0
