# What `fit` makes of YOLOv2, before it has seen the boxes.
model:
  strides: [16, 32]
  neck: {channels: 192, strides: [16]}
  head: {channels: 192, passthrough_channels: null}
