# @package _global_
# recipe=finetune of 0.1.0, which the runs that began with it go on with.
defaults:
  - /augment: crop

recipe:
  batch_size: 8
  lr: 2.0e-4
  epochs: 40
  steps: 500
  optimizer: adamw
  weight_decay: 0.05
  warmup_steps: 100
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
