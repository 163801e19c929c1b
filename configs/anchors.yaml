defaults:
  - train
  - _self_
  - override model: yolov2

count: null # How many anchors. null: as many as the model has.
