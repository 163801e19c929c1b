# @package _global_
# For the verbs that take a trained model.
checkpoint: null # A file, or a published detector such as ssd300-coco.

# The checkpoint has these, and typed values replace its own.
model:
  size: null
  tile: null
  resize: null
  scale: null
  zoom: null
  pixel_range: null
  postprocessing:
    score_threshold: null
    nms_threshold: null
    max_per_class: null
    max_per_image: null
    voters: null
