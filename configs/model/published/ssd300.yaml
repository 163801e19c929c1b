# @package _global_
# The network as its authors published it.
defaults:
  - _self_
  - optional /model/tuned: ssd300-${oc.select:source,other}

model:
  size: 300
  resize: ${augment.resize}
  strides: [8, 16] # Of the backbone's feature maps.
  head:
    _target_: detector.models.ssd.head.SSDHead
    priors:
      _target_: detector.models.ssd.priors.PriorBox
      # Steps and sizes are pixels at image_size, and scale with model.size.
      image_size: 300
      feature_maps: [38, 19, 10, 5, 3, 1]
      steps: [8, 16, 32, 64, 100, 300]
      min_sizes: [30, 60, 111, 162, 213, 264]
      max_sizes: [60, 111, 162, 213, 264, 315]
      aspect_ratios: [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
      variances: [0.1, 0.2]
      clip: true
    # The channels of a 1x1 convolution; then the channels, kernel, stride and padding of the next.
    extras:
      - [256, 512, 3, 2, 1]
      - [128, 256, 3, 2, 1]
      - [128, 256, 3, 1, 0]
      - [128, 256, 3, 1, 0]
    l2_norm_scale: 20.0
    output_std: null
    object_prior: null
  loss:
    _target_: detector.models.ssd.loss.MultiBoxLoss
    iou_threshold: 0.5
    negatives_per_positive: 3.0
    min_negatives: null
    localization_weight: 1.0
    priors_per_box: null # A box lowers its own threshold until it has this many priors.
    iou_aware: false # true: boxes also learn by GIoU, and scores learn to predict the IoU.
  postprocessing:
    _target_: detector.models.detector.Postprocessing
    score_threshold: 0.01
    nms_threshold: 0.45
    max_per_class: 400
    max_per_image: 200
