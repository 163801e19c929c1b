defaults:
  - command
  - evaluation
  - stored_model
  - _self_
  - backbone: null # Only for a backbone of your own.
  - recipe: null
  - data: voc # With a checkpoint, the default is the data that it was scored on in training.
  - override recipe: null # Some data sets choose a recipe, which means nothing here.

detections: null # Instead of a checkpoint: a folder of devkit results, or a COCO results file.

trainer:
  device: auto
  precision: auto # bf16, fp16 or fp32. auto: mixed on a GPU, and fp32 on a CPU.
  workers: null
