# @package _global_
# SSD on a feature pyramid, shaped to the training boxes.
model:
  size: auto
  resize: ${augment.resize}
  strides: auto # Of the backbone's feature maps.
  neck:
    channels: ${fitting.neck_channels}
    strides: auto
  head:
    _target_: detector.models.pyramid.head.PyramidHead
    shapes: auto # The width and height of each prior, in cells of its feature map.
    output_std: null
    object_prior: null
  loss:
    _target_: detector.models.ssd.loss.MultiBoxLoss
    iou_threshold: 0.5
    negatives_per_positive: 3.0
    min_negatives: 144 # Else a window with no object would teach almost nothing, and backgrounds would be boxed.
    localization_weight: 1.0
    priors_per_box: null
    iou_aware: true
  postprocessing:
    _target_: detector.models.detector.Postprocessing
    score_threshold: 0.01
    nms_threshold: 0.45
    max_per_class: null # It counts candidates before NMS, of which one object has dozens.
    max_per_image: auto
    voters: 1000
