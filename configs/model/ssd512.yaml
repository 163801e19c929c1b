# @package _global_
defaults:
  - /backbone: ${oc.select:fitted_backbone,vgg16}
  - /model@_global_: ${model/form}/ssd512 # The network: published/ssd512.yaml, or with fit=true, fitted/ssd512.yaml.
  - /recipe: paper
  - optional /family: ssd # Recipes adjust themselves to each family of detectors.
