# @package _global_
defaults:
  - /augment: crop

recipe:
  lr: 1.0e-3
  steps: 500
