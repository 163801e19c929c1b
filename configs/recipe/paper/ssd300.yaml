# @package _global_
defaults:
  - /augment: ssd

recipe:
  batch_size: 32
  lr: 1.0e-3
  steps: 120000
  milestones: [80000, 100000]
  warmup_steps: 500
