# @package _global_
# Either detector, end to end, on a laptop and with nothing to download.
defaults:
  - override /backbone: tiny
  - override /recipe: demo
  - override /data: shapes
