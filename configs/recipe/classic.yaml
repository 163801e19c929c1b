# @package _global_
defaults:
  - classic: ${model}
