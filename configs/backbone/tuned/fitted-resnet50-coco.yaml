# @package _global_
# Without its last stage, like the default, but with a wider neck and a larger input.
fitting:
  neck_channels: 96
  window_size: 160
  deepest_stride: 16
