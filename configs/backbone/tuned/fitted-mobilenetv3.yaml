# @package _global_
# A light backbone gets a narrow neck, and more steps on smaller windows.
fitting:
  neck_channels: 64
  window_size: 160
