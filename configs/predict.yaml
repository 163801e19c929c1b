defaults:
  - command
  - stored_model
  - _self_
  - backbone: null # Only for a backbone of your own.

source: null # An image, a folder, a glob, a video, a camera's number or a stream's URL.
stride: 1 # Of a video, use one frame in so many.
threshold: 0.25 # The score that a box must exceed. report.html gives the best one for your model.
draw: true # Write annotated copies as well as detections.json.
labels: null # yolo, yolo-flat, yolo-cvat, voc or coco: also write dataset/, to correct in a labelling tool and train on.
batch_size: null # null: one that suits the device.

model:
  postprocessing:
    score_threshold: ${threshold}

trainer:
  device: auto
  precision: auto
