# @package _global_
# YOLOv2 with a narrower head on a finer grid, shaped to the training boxes. A neck replaces the passthrough layer.
model:
  size: auto
  resize: ${augment.resize}
  strides: auto # Of the backbone's feature maps.
  neck:
    channels: ${fitting.neck_channels}
    strides: auto
  head:
    _target_: detector.models.yolov2.head.YoloHead
    anchors: auto # Width and height, in cells of the neck's map.
    channels: ${model.neck.channels}
    output_std: null
    object_prior: null
  loss:
    _target_: detector.models.pyramid.yolo_loss.IoUAwareYoloLoss
    slots_per_box: 9
    negatives_per_positive: 3.0
    coord_scale: 2.0
    class_scale: 1.0
  postprocessing:
    _target_: detector.models.detector.Postprocessing
    score_threshold: 0.01
    nms_threshold: 0.45
    max_per_class: null
    max_per_image: auto
    voters: 1000
