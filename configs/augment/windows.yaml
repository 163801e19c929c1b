# SSD's colours and flips for a fitted model. It has no crops, since windows bring their own changes of place and scale.
defaults:
  - ssd
  - _self_

resize: fit
window: null
