# @package _global_
# With fit=false, each `${model/form}` in a list of defaults stands for the word `published`.
