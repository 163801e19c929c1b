# @package _global_
# The network as its authors published it.
defaults:
  - _self_
  - optional /model/tuned: yolov2-${oc.select:source,other}

model:
  size: 416 # Any multiple of 32.
  resize: ${augment.resize}
  strides: [16, 32] # Of the backbone's feature maps.
  head:
    _target_: detector.models.yolov2.head.YoloHead
    # Width and height, in cells of 32 pixels.
    anchors: [[1.3221, 1.73145], [3.19275, 4.00944], [5.05587, 8.09892], [9.47112, 4.84053], [11.2364, 10.0071]]
    channels: 1024
    passthrough_channels: 64
    output_std: null
    object_prior: null
  loss:
    _target_: detector.models.yolov2.loss.YoloLoss
    preset: darknet # or classic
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
    max_per_image: 1000 # Darknet has no limit. This one bounds what an untrained model costs.
