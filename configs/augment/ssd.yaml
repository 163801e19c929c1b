defaults:
  - _self_
  - flips: ${model/form}

_target_: detector.loading.augment.augmentation.Augmentation
resize: stretch # How test images are fitted to the input, to match training.
window:
  _target_: detector.loading.augment.windows.SSDWindow
  zoom_out_probability: 0.5
  max_zoom_out: 4.0
  min_ious: [null, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9] # null keeps the whole image.
  min_side: 0.3
  max_aspect: 2.0
  tries: 50
fill: [123, 117, 104]
colors:
  - _target_: detector.loading.augment.colors.SSDColor
    brightness: 32
    contrast: 0.5
    saturation: 0.5
    hue_degrees: 18
transforms: [] # Any albumentations transforms, such as {_target_: albumentations.VerticalFlip}.
