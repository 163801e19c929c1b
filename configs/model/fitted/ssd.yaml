# What `fit` makes of SSD, before it has seen the boxes.
model:
  strides: [8, 16, 32]
  neck: {channels: 128}
  head:
    _target_: detector.models.pyramid.head.PyramidHead
    shapes: [[4, 4], [5.66, 2.83], [2.83, 5.66]] # Width and height, in cells.
  loss: {iou_aware: true}

# The new layers all have BatchNorm, and can learn fast. The backbone's rate is set by the size of its weights.
recipe: {lr: 4.0e-3, usual_weight_rms: 0.1}
