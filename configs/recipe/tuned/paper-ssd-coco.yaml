# @package _global_
recipe:
  steps: 400000
  milestones: [280000, 360000]
