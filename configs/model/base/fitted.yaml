# @package _global_
# What every model starts from when fit=true. Fitting fills in each `auto`; docs/fitting.md gives its rules.
model:
  window: auto
  tile: auto
  shrinks: auto
  sized_by: auto
  zoom: auto
  zoom_range: auto
  scale: auto # This one is settled for each image as it is predicted on.
  pixel_range: null # The values that are black and white in images of over 8 bits. null: measured in training.

loader:
  balance: 0.5
  max_background: 0.3
  mosaic: auto
  memory_share: 0.25

fitting:
  usual_size: 300 # The input has at least as many pixels as one of this size.
  small_object: 24 # The input is large enough for the small objects to be this many pixels across.
  window_size: null # A window has one to two times as many as this, which sets the cost of a step. null: usual_size.
  neck_channels: 128 # What suits the backbone.
  deepest_stride: 32 # The backbone is cut after its feature map of this stride.
  min_detections: 200 # The least that max_per_image is set to.
