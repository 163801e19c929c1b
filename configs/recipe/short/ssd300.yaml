# @package model.loss
priors_per_box: 16
