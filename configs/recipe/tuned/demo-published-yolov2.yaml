# @package _global_
model:
  head:
    anchors: [[0.9, 0.9], [1.4, 1.4], [2.1, 2.1]]
    channels: 96
    passthrough_channels: 16
