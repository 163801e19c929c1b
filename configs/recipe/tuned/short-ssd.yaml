# @package _global_
model:
  loss:
    priors_per_box: 16
