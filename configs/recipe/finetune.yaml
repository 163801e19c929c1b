# @package _global_
# For data sets of hundreds or thousands of images.
defaults:
  - /recipe/shared/short
  - /recipe@_global_: ${model/form}/finetune # The augmentation and the learning rate.
  - _self_

recipe:
  batch_size: 8
  epochs: 40
  steps: 500
  warmup_steps: 100
