# What `fit` makes of YOLOv2, before it has seen the boxes.
model:
  strides: [16, 32]
  neck: {channels: 192, strides: [16]}
  head: {channels: 192, passthrough_channels: null}

# Muon's steps are as long as in training.yaml, and those of the predictor and the BatchNorms four times as long.
recipe: {lr: 4.0e-3, usual_weight_rms: 0.1}
