# @package _global_
# What finetune and fast share. docs/results.md gives the reasons.
defaults:
  - _self_
  - optional /recipe/tuned: short-${oc.select:family,other}
  - optional /data/tuned: short-${oc.select:source,other}

recipe:
  optimizer: muon
  weight_decay: 0.05
  schedule: cosine
  ema_decay: 0.999
  clip_norm: 10.0
  rescale_activations: true

backbone: {frozen_stages: 2}

model:
  head: {output_std: 0.001, object_prior: 0.01}
