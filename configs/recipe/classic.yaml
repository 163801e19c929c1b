# @package _global_
# yolov2.pytorch's, for YOLOv2 only.
defaults:
  - /augment: classic

model:
  loss:
    preset: classic

recipe:
  batch_size: 16
  lr: 1.0e-4
  epochs: 160
  milestones: [60, 90]
  decay_everything: true

loader:
  multi_scale:
    _target_: detector.loading.sampler.MultiScale
    every: 40 # steps
    # From this fraction of the run on (epochs 0, 15, 30, 60 and 75): the smallest and the largest size.
    ranges: [[0, 416, 416], [0.09375, 384, 448], [0.1875, 352, 480], [0.375, 320, 512], [0.46875, 320, 576]]
