# @package _global_
defaults:
  - /backbone: ${oc.select:fitted_backbone,darknet19}
  - /model@_global_: ${model/form}/yolov2 # The network: published/yolov2.yaml, or with fit=true, fitted/yolov2.yaml.
  - /recipe: paper
  - optional /family: yolov2 # Recipes adjust themselves to each family of detectors.
