# @package _global_
# A light backbone gets a narrow neck, and more steps on smaller windows of a smaller input.
fitting:
  neck_channels: 64
  small_object: 20
  window_size: 160
