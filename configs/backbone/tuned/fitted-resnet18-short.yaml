# @package _global_
defaults:
  - /backbone/tuned/fitted-mobilenetv3
  - _self_

fitting:
  deepest_stride: 16
