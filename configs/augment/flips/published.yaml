# @package augment
flip_probability: 0.5
