defaults:
  - _self_
  - flips: ${model/form}

_target_: detector.loading.augment.augmentation.Augmentation
resize: letterbox # How test images are fitted to the input, to match training.
window:
  _target_: detector.loading.augment.windows.DarknetWindow
  jitter: 0.3
  min_zoom: 0.25
  max_zoom: 2.0
fill: [128, 128, 128]
colors:
  - _target_: detector.loading.augment.colors.DarknetColor
    hue: 0.1
    saturation: 1.5
    exposure: 1.5
transforms: [] # Any albumentations transforms, such as {_target_: albumentations.VerticalFlip}.
