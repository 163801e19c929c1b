# @package _global_
defaults:
  - /recipe/fitted/finetune
