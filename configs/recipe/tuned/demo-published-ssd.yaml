# @package _global_
model:
  head:
    extras: [[32, 64, 3, 2, 1], [32, 64, 3, 2, 1], [32, 64, 3, 1, 0], [32, 64, 3, 1, 0]]
