# @package _global_
defaults:
  - /augment: darknet

recipe:
  batch_size: 64
  lr: 1.0e-3
  steps: 80200
  milestones: [40000, 60000]
  warmup_steps: 1000
  warmup_power: 4.0

loader:
  multi_scale:
    _target_: detector.data.sampler.MultiScale
    every: 10 # steps
    ranges: [[0, 320, 608]] # From this share of the run on: the smallest and the largest size.
