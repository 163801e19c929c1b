# @package _global_
data:
  _target_: detector.datasets.published.VOC
  root: data # It holds VOCdevkit/.
  train: [2007/trainval, 2012/trainval]
  eval: [2007/test]
  mirror: null # A URL or a folder that has the archives.

evaluation:
  coco: false # The papers give VOC's own figure, and COCO's take far longer.
