# @package _global_
# With fit=true, each `${model/form}` in a list of defaults stands for the word `fitted`.
