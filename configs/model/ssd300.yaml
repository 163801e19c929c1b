# @package _global_
defaults:
  - /backbone: ${oc.select:fitted_backbone,vgg16}
  - /model@_global_: ${model/form}/ssd300 # The network: published/ssd300.yaml, or with fit=true, fitted/ssd300.yaml.
  - /recipe: paper
  - optional /family: ssd # Recipes adjust themselves to each family of detectors.
