# @package _global_
# A small model from random weights, in about a minute.
defaults:
  - /augment: demo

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
    extras: ${if:SSDHead, [[32, 64, 3, 2, 1], [32, 64, 3, 2, 1], [32, 64, 3, 1, 0], [32, 64, 3, 1, 0]]}
    anchors: ${if:YoloHead, [[0.9, 0.9], [1.4, 1.4], [2.1, 2.1]]}
    channels: ${if:YoloHead, 96}
    passthrough_channels: ${if:YoloHead, 16}
