# @package _global_
# With fit=true, each `${model/form}` in a list of defaults stands for the word `fitted`.
defaults:
  - optional /fitted_backbone: resnet18-short # What a model gets in place of its paper's backbone.
