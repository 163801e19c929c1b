defaults:
  - command
  - stored_model
  - reporting
  - _self_
  - backbone: null # Only for a backbone of your own.

source: null # An image, a folder, a glob, a video, a camera's number or a stream's URL.
stride: 1 # Of a video, use one frame in so many.
draw: true # Write annotated copies as well as detections.json.
labels: null # yolo, yolo-flat, yolo-cvat, voc or coco: also write dataset/, to correct in a labelling tool and train on.
pick: null # Write only this many images: those that are most worth correcting.
batch_size: null # null: one that suits the device.

trainer:
  device: auto
  precision: auto
