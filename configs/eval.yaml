defaults:
  - command
  - evaluation
  - stored_model
  - _self_
  - backbone: null # Only for a backbone of your own.
  - recipe: null
  - data: voc # With a checkpoint, the default is the data that it was scored on in training.
  - override recipe: null # Some data sets choose a recipe, which means nothing here.

detections: null # Instead of a checkpoint: predict's detections.json, COCO results, or a folder of text files.

trainer:
  device: auto
  precision: auto # bf16, fp16 or fp32. auto: mixed where the hardware has instructions for it.
  workers: null
