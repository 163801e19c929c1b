# @package _global_
defaults:
  - /recipe/fitted/finetune
  - _self_

recipe:
  steps: null
