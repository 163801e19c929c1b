# What `fit` makes of YOLOv2, before it has seen the boxes.
model:
  strides: [16, 32]
  neck: {channels: 192, strides: [16]}
  head: {channels: 192, passthrough_channels: null}

# The new layers all have BatchNorm, and can learn fast. The backbone's rate is set by the size of its weights.
recipe: {lr: 4.0e-3, usual_weight_rms: 0.1}
