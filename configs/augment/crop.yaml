# SSD's with milder crops and no zooming out, which pay only in long runs.
defaults:
  - ssd
  - _self_

window:
  zoom_out_probability: 0.0
  min_side: 0.5
