# The published recipe of the model's family: paper-ssd.yaml or paper-yolov2.yaml.
defaults:
  - /recipe@_global_: paper-${family}
