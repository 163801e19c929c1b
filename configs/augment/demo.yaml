# Milder still than crop, for a run of a minute.
defaults:
  - crop
  - _self_

window:
  min_side: 0.7
