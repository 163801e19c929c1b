# @package _global_
# For the verbs that take a trained model.
checkpoint: null

# null: as the checkpoint has it.
model:
  size: null
  resize: null
  postprocessing:
    score_threshold: null
    nms_threshold: null
    max_per_image: null
