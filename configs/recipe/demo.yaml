# @package _global_
# A small model from random weights, in about a minute.
defaults:
  - /augment: demo
  - _self_
  - optional /recipe/tuned: demo-${model/form}-${oc.select:family,other}

recipe:
  batch_size: 16
  lr: 3.0e-3
  steps: 400
  optimizer: adamw
  weight_decay: 0.05
  warmup_steps: 50
  schedule: cosine
  ema_decay: 0.999
  clip_norm: 10.0
  rescale_activations: true

model:
  size: 128
  head:
    output_std: 0.001
    object_prior: 0.01
