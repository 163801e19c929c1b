# @package _global_
evaluation:
  _target_: detector.reports.outputs.EvaluationSettings
  batch_size: null # null: one that suits the device.
  coco: true # Also give COCO's twelve figures, and results.json.
  coco_backend: auto # hotcoco if it is installed, else pycocotools.
  best_by: voc07_map # The figure that chooses best.pt, on the validation split.
  precision: 0.9 # Also find the score thresholds at which this share of the detections is correct.
  report: true # Write report.html.
