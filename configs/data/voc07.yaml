# @package _global_
defaults:
  - voc
  - _self_

data:
  train: [2007/trainval]
