# @package _global_
# For either detector, in a far shorter run than the paper's.
defaults:
  - /augment: ssd

recipe:
  batch_size: 32
  lr: 3.0e-4
  epochs: 80
  optimizer: adamw
  weight_decay: 0.05
  warmup_steps: 300
  schedule: cosine
  ema_decay: 0.999
  clip_norm: 10.0
  rescale_activations: true

backbone:
  frozen_stages: 2

model:
  head:
    output_std: 0.001
    object_prior: 0.01
