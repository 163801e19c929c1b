# @package _global_
# For data sets of hundreds or thousands of images.
defaults:
  - /recipe/shared/short
  - /recipe@_global_: ${model/form}/finetune # The augmentation, the learning rate and the fewest steps.
  - _self_

recipe:
  batch_size: 8
  epochs: 40
  warmup_steps: 100
