# @package _global_
# With a short recipe, the model is fitted to a user's own data.
fit: true
