defaults:
  - command
  - stored_model
  - reporting
  - _self_
  - backbone: null # Only for a backbone of your own.
  - recipe: null
  - data: voc # For int8. The default is the data that the model was trained on.
  - override recipe: null

format: onnx # or darknet
precision: fp32 # int8: calibrated on the training split, and scored before and after.
nms: true # false: the ONNX graph gives every box with every class's score.
bare: false # true: the network alone, for one input of model.size, as converters to TensorRT and LiteRT want it.
