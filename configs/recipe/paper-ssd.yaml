# @package _global_
# Liu et al., section 3, with the zooming out of section 3.6.
defaults:
  - /augment: ssd

recipe:
  batch_size: 32
  lr: 1.0e-3
  steps: ${if:COCO, 400000, 120000}
  milestones: ${if:COCO, [280000, 360000], [80000, 100000]}
  warmup_steps: 500
