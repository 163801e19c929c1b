# @package _global_
# For data sets of hundreds or thousands of images.
defaults:
  - /augment: crop
  - short/any
  - optional short: ${model}

recipe:
  batch_size: 8
  epochs: 40
  steps: 500
  warmup_steps: 100
