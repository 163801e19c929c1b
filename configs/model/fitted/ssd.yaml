# What `fit` makes of SSD, before it has seen the boxes.
model:
  strides: [8, 16, 32]
  neck: {channels: 128}
  head:
    _target_: detector.models.ssd.pyramid.PyramidHead
    shapes: [[4, 4], [5.66, 2.83], [2.83, 5.66]] # Width and height, in cells.
  loss: {iou_aware: true}

# Muon's steps are as long as in training.yaml, and those of the predictor and the BatchNorms four times as long.
recipe: {lr: 4.0e-3, usual_weight_rms: 0.1}
