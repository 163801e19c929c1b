# YOLOv2's two presets at one budget, small enough for a CPU: MobileNetV3 at 160 pixels, VOC07 train against val.
common:
  - model=yolov2
  - backbone=mobilenetv3
  - model.size=160
  - model.head.channels=256
  - model.head.anchors=[[0.51,0.67],[1.23,1.54],[1.94,3.11],[3.64,1.86],[4.32,3.85]] # The paper's, at this size.
  - data=voc07
  - data.train=2007/train
  - data.eval=2007/val
  - trainer.batch_size=16
  - trainer.epochs=4
  - trainer.eval_every=1000000
  - evaluation.report=false
trials:
  classic: [recipe=classic, loader.multi_scale=null]
  darknet: [recipe=paper, loader.multi_scale=null]
  # Each preset's loss and augmentation under one optimizer and schedule.
  classic-adamw: [recipe=fast, recipe.optimizer=adamw, augment=classic, model.loss.preset=classic]
  darknet-adamw: [recipe=fast, recipe.optimizer=adamw, augment=darknet]
  fast: [recipe=fast]
