# @package _global_
# For either detector, in a far shorter run than the paper's.
defaults:
  - /augment: ssd
  - short/any
  - optional short: ${model}

recipe:
  batch_size: 32
  epochs: 80
  warmup_steps: 300
