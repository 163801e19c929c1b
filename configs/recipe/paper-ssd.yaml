# @package _global_
# Liu et al., section 3, with the zooming out of section 3.6.
defaults:
  - /augment: ssd
  - _self_
  - optional /recipe/tuned: paper-ssd-${oc.select:source,other}

recipe:
  batch_size: 32
  lr: 1.0e-3
  steps: 120000
  milestones: [80000, 100000]
  warmup_steps: 500
