defaults:
  - command
  - stored_model
  - _self_
  - backbone: null # Only for a backbone of your own.

format: onnx # or darknet
nms: true # false: the ONNX graph gives every box with every class's score.
