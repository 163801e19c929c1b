# @package _global_
defaults:
  - /augment: windows

recipe:
  lr: auto
  usual_weight_rms: auto
  steps: 1000
