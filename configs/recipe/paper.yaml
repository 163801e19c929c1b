# @package _global_
# Each detector's own, from paper/.
defaults:
  - paper: ${model}
  - optional paper_tuned: ${model}-${data}
