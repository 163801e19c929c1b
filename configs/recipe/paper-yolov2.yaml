# @package _global_
# Darknet's yolov2-voc.cfg and yolov2.cfg.
defaults:
  - /augment: darknet
  - _self_
  - optional /recipe/tuned: paper-yolov2-${oc.select:source,other}

recipe:
  batch_size: 64
  lr: 1.0e-3
  steps: 80200
  milestones: [40000, 60000]
  warmup_steps: 1000
  warmup_power: 4.0

loader:
  multi_scale:
    _target_: detector.loading.sampler.MultiScale
    every: 10 # steps
    ranges: [[0, 320, 608]] # From this fraction of the run on: the smallest and the largest size.
