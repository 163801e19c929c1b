# @package _global_
# For any detector, in a far shorter run than the paper's.
defaults:
  - /recipe/shared/short
  - /recipe@_global_: ${model/form}/fast # The augmentation and the learning rate.
  - _self_

recipe:
  batch_size: 32
  epochs: 80
  warmup_steps: 300
