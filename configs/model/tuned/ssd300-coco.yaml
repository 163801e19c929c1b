# @package model.head.priors
min_sizes: [21, 45, 99, 153, 207, 261]
max_sizes: [45, 99, 153, 207, 261, 315]
