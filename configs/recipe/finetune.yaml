# @package _global_
# For data sets of hundreds or thousands of images.
defaults:
  - /augment: crop

fit: ${if:Custom, true, false}

recipe:
  batch_size: 8
  lr: 1.0e-3
  epochs: 40
  steps: 500
  warmup_steps: 100
  optimizer: muon
  weight_decay: 0.05
  schedule: cosine
  ema_decay: 0.999
  clip_norm: 10.0
  rescale_activations: true

backbone: {frozen_stages: 2}

model:
  head: {output_std: 0.001, object_prior: 0.01}
  loss:
    priors_per_box: ${if:SSDHead, 16}
