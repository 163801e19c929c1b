# @package _global_
recipe:
  steps: 500200
  milestones: [400000, 450000]
