# @package _global_
defaults:
  - /model/fitted/ssd300
  - _self_

fitting:
  usual_size: 512
  window_size: null
