defaults:
  - command
  - _self_

weights: null # Darknet's YOLOv2 .weights, or the SSD300 .pth of ssd.pytorch or torchvision.
# Only for a model that was not trained on VOC or COCO:
classes: null # The class names in order, as [cat,dog];
names: null # or a file of one name a line.
cfg: null # Darknet's .cfg, for the layers, the anchors and the input size.
