# @package _global_
# YOLOv2 with a narrower head on a finer grid, shaped to the training boxes. A neck replaces the passthrough layer.
model:
  size: auto
  resize: ${augment.resize}
  strides: auto # Of the backbone's feature maps.
  neck:
    channels: 192
    strides: auto
  head:
    _target_: detector.models.yolov2.head.YoloHead
    anchors: auto # Width and height, in cells of the neck's map.
    channels: 192
    output_std: null
    object_prior: null
  loss:
    _target_: detector.models.yolov2.loss.YoloLoss
    preset: darknet
    coord_scale: 1.0
    class_scale: 1.0
    object_scale: 5.0
    no_object_scale: 1.0
    ignore_threshold: 0.6
  postprocessing:
    _target_: detector.models.detector.Postprocessing
    score_threshold: 0.005
    nms_threshold: 0.45
    max_per_class: null
    max_per_image: auto
    voters: 1000

fitting:
  min_detections: 1000
