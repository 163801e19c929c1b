# @package _global_
defaults:
  - /augment: ssd

recipe:
  lr: 1.0e-3
