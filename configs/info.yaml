defaults:
  - command
  - _self_

checkpoint: null # A file, or a published detector such as ssd300-coco.
