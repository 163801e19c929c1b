defaults:
  - _self_
  - flips: ${model/form}

_target_: detector.loading.augment.augmentation.Augmentation
resize: stretch # How test images are fitted to the input, to match training.
window:
  _target_: detector.loading.augment.windows.EdgeJitterWindow
  jitter: 0.3
fill: [0, 0, 0]
colors:
  - _target_: detector.loading.augment.colors.DarknetColor
    hue: 0.1
    saturation: 1.5
    exposure: 1.5
transforms: [] # Any albumentations transforms, such as {_target_: albumentations.VerticalFlip}.
